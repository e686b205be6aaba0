// Gives each reader its own copy of what is cheaper to compute again than to store.
#pragma once

#include "compile/plan.h"

namespace stoker::compiler {

/// Such as a dropout mask, or an array less its mean. Each copy then fuses with its reader.
ir::Graph recompute_cheap_values(ir::Graph graph, const Abilities& abilities);

}  // namespace stoker::compiler
