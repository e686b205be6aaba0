#pragma once

#include "compile/compile.h"

namespace stoker::compiler {

/// Replaces what the backend is not to see, such as unclaimed composites, and applies exact identities.
ir::Graph lower(const ir::Graph& graph, const Options& options);

/// Shares equal nodes, and drops dead ones.
ir::Graph simplify(ir::Graph graph, bool optimize);

/// The parameters, and the nodes that an output depends on.
std::vector<bool> find_live(const ir::Graph& graph);

}  // namespace stoker::compiler
