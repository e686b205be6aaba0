#pragma once

#include "compile/compile.h"

namespace stoker::compiler {

/// Decomposes unclaimed composites, applies exact identities, shares equal nodes and drops dead ones.
ir::Graph simplify(const ir::Graph& graph, const Options& options);

}  // namespace stoker::compiler
