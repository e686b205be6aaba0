// Maps a graph over a new first axis, by widening each operation rather than by looping.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

/// A value for each element of the new axis, or one that all of them share.
struct Mapped {
  Value value;
  bool varies = false;

  /// With the new axis, whether or not it varies along it.
  Value spread(std::int64_t count) const;
};

/// Copies `source` into `graph`, for `count` sets of `arguments` at once, and returns its outputs.
std::vector<Mapped> vectorize(Graph& graph, const Graph& source, const std::vector<Mapped>& arguments,
                              std::int64_t count);

}  // namespace stoker::ir
