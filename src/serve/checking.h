// A file may hold anything, and the compiler trusts its graphs. These checks stand between the two.
#pragma once

#include "serve/description.h"

namespace stoker::serve {

/// Whether a file may hold `op`: nothing that runs code, and nothing that only one backend has.
bool is_portable(ir::Op op);

/// Throws unless every node's operands and attributes suit it, so that no kernel leaves its arrays.
void check(const ir::Graph& graph);

/// The same for every graph, and that every number which points at something does.
void check(const Description& description);

}  // namespace stoker::serve
