// Loops whose number of iterations is bounded in the graph, and known only when it runs.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace stoker::ir {

/// The most iterations of a While, if it has a bound. Its first carried value then counts them.
inline std::optional<std::int64_t> bound_of(const Node& loop) {
  return loop.attributes.size() > 1 ? std::optional(loop.attributes[1]) : std::nullopt;
}

/// Whether a Scan's last input, an int32, says how many of its slices it takes. The rest of what it stacks
/// is undefined.
inline bool is_counted(const Node& scan) { return scan.attributes.size() > 4; }

}  // namespace stoker::ir
