#pragma once

#include "compile/compile.h"

namespace stoker::compiler {

/// Replaces what the backend is not to see, such as unclaimed composites, and applies exact identities.
ir::Graph lower(const ir::Graph& graph, const Options& options);

/// Applies only the identities.
ir::Graph with_identities(const ir::Graph& graph);

/// With conds and custom gradients out of the way. A composite with no data-parallel rule is decomposed.
ir::Graph lower_for_splitting(const ir::Graph& graph);

/// Shares equal nodes, and drops dead ones. Barriers must be kept if the graph is to be simplified again.
ir::Graph simplify(ir::Graph graph, bool optimize, bool keeps_barriers = false);

}  // namespace stoker::compiler
