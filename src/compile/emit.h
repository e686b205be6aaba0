#pragma once

#include "compile/plan.h"
#include "compile/schedule.h"

namespace stoker::compiler {

/// Writes each scheduled cluster as a kernel. Storage in the arena is sized but not yet placed.
Plan emit(const Layout& layout, const Schedule& schedule);

}  // namespace stoker::compiler
