// What the passes after simplify give, as text. graph/print.h prints graphs.
#pragma once

#include "compile/plan.h"
#include "compile/schedule.h"

namespace stoker::compiler {

std::string listing(const Layout& layout);
std::string listing(const Layout& layout, const std::vector<Cluster>& clusters);
std::string listing(const Layout& layout, const Schedule& schedule);
/// Where each array lives, and each kernel with the code of its element program.
std::string listing(const Plan& plan);

}  // namespace stoker::compiler
