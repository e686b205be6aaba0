// Which epilogues need to visit only the rows that a scatter has touched.
#pragma once

#include "compile/plan.h"

namespace stoker::compiler {

/// Whether a program leaves its arrays as they are wherever its main node gives zero, as plain SGD does.
bool rests_at_zero(const ElementProgram& program);

}  // namespace stoker::compiler
