// Writes small max pools as elementwise ops, so that they join their neighbours' kernels.
#pragma once

#include "graph/graph.h"

namespace stoker::compiler {

/// The pass that finds a window's maximum also notes its place, in a byte, and the gradient reads only that.
ir::Graph unroll_max_pools(ir::Graph graph);

}  // namespace stoker::compiler
