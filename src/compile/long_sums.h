// Which float32 sums are long enough to need more than a float32 running total, on any backend.
#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace stoker::compiler {

/// For a Scatter with `count` indices. Wider totals cost a pass over the target, so it must not dwarf them.
inline bool adds_many_updates(const ir::Node& scatter, std::int64_t count) {
  constexpr std::int64_t kFewest = 1 << 13;
  return scatter.combine() == ir::Combine::Sum && scatter.spec.dtype == DType::Float32 &&
         count > std::max(kFewest, scatter.spec.shape[1] / 4);
}

}  // namespace stoker::compiler
