// The last of fusion, for a backend whose element programs can reduce and pad. A kernel joins an earlier one
// that has its inputs at hand. So a normalisation or a softmax is one kernel, several sums of an array read
// it once, and a convolution's input is written straight into its padding.
#pragma once

#include "compile/plan.h"

namespace stoker::compiler {

/// Before memory is planned, while each storage of the arena is written once.
void join_kernels(Plan& plan, const Abilities& abilities);

}  // namespace stoker::compiler
