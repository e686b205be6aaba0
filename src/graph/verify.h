// Checks that a graph keeps the rules of the IR.
#pragma once

#include "graph/graph.h"

namespace stoker::ir {

/// Throws, naming the first node that comes before an input, or whose shapes, dtypes or attributes do not
/// suit its op. It looks into regions too.
void verify(const Graph& graph);

}  // namespace stoker::ir
