// What a kernel costs, for people to read.
#pragma once

#include "compile/plan.h"

namespace stoker::compiler {

/// A multiply-add is two, and any other function of an element is one. A while loop counts one turn.
double flops_of(const Kernel& kernel);
/// The same for a node, without its regions.
double flops_of(const ir::Node& node, const ir::Specs& inputs);

/// What it reads and writes, counting each array once.
double bytes_of(const Kernel& kernel, const Plan& plan);

}  // namespace stoker::compiler
