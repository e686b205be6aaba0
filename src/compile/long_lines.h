// Cuts long float32 reductions into parts that an element program can hold, so that the work around them
// joins their first round. The shapes alone decide where.
#pragma once

#include "compile/plan.h"

namespace stoker::compiler {

/// Each part's deviations are taken from its own mean, so the input is read once. Before lowering.
ir::Graph cut_long_variances(const ir::Graph& graph, const Abilities& abilities);

/// A sum becomes the sum of its parts' sums. After lowering.
ir::Graph cut_long_sums(const ir::Graph& graph, const Abilities& abilities);

/// A part of a product may overflow although an earlier factor is zero. That gives 0, as it does in order.
ir::Graph guard_long_products(const ir::Graph& graph);

}  // namespace stoker::compiler
