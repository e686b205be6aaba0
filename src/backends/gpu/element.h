// What the kernels that run element programs share.
#pragma once

#include "backends/gpu/task.h"

namespace stoker::gpu {

/// The stored element of `view` at a row-major position.
std::string element_at(const View& view, const std::string& position, const TaskContext& context);

/// The value of an instruction that neither loads nor reduces. `name_of` gives those of earlier ones.
std::string expression_of(const compiler::ElementProgram& program, const compiler::Instruction& instruction,
                          FunctionRef<std::string(int)> name_of);

}  // namespace stoker::gpu
