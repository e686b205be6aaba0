// Maps a graph over a new first axis, by batching each operation rather than by looping.
#pragma once

#include "graph/batching.h"

namespace stoker::ir {

/// Copies `source` into `graph`, for `count` sets of `arguments` at once, and returns its outputs.
MappedValues vectorize(Graph& graph, const Graph& source, const MappedValues& arguments, std::int64_t count);

}  // namespace stoker::ir
