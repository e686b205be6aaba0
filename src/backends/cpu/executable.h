#pragma once

#include "backends/cpu/job.h"

namespace stoker::cpu {

std::unique_ptr<runtime::Executable> make_executable(const compiler::Plan& plan, Machine machine);

}  // namespace stoker::cpu
