#pragma once

#include "compile/compile.h"

namespace stoker::compiler {

/// Decomposes unclaimed composites, applies exact identities, shares equal nodes and drops dead ones.
ir::Graph simplify(const ir::Graph& graph, const Options& options);

/// Its first stage: replaces what the backend is not to see, until none is left.
ir::Graph lower(const ir::Graph& graph, const Options& options);

/// The parameters, and the nodes that an output depends on.
std::vector<bool> find_live(const ir::Graph& graph);

}  // namespace stoker::compiler
