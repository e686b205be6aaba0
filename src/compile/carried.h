// Spares a loop from copying what it carries, such as a decoder's cache, at each iteration.
#pragma once

#include "compile/plan.h"
#include "graph/value.h"

namespace stoker::compiler {

inline bool is_loop(ir::Op op) { return op == ir::Op::While || op == ir::Op::Scan; }

/// Where a body slices a carried value and concatenates it again, the parts are carried instead. Returns what
/// takes the place of the loop's results, or nothing if it has no such value.
ir::Values carry_parts(ir::Value loop);

/// Lets a loop's body write into carried value `number` where it lies, if it only replaces some elements and
/// does not read the old ones afterwards. Otherwise each iteration would copy all of it.
bool update_in_place(Plan& body, int number);

}  // namespace stoker::compiler
