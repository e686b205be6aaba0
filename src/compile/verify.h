// Checks what the passes after simplify give. Each throws at the first fault. graph/verify.h checks graphs.
#pragma once

#include "compile/plan.h"
#include "compile/schedule.h"

namespace stoker::compiler {

/// Each view lies inside its root, and each update is like the parameter that it overwrites.
void verify(const Layout& layout);
/// Each node is computed once, after its inputs.
void verify(const Layout& layout, const std::vector<Cluster>& clusters);
/// Likewise, and a parameter is overwritten only after its readers and after all that can fail.
void verify(const Layout& layout, const Schedule& schedule);
/// Each view lies inside its storage, and what a kernel reads has been written and is still there.
void verify(const Plan& plan);

}  // namespace stoker::compiler
