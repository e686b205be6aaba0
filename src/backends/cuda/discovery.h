#pragma once

#include "backends/gpu/driver.h"

namespace stoker::cuda {

/// The cards that CUDA can drive, and why any others cannot be driven. Opens no context.
gpu::Discovery discover();

/// Whether cuBLAS and cuDNN can be found for them. Apart, because loading those takes long.
std::vector<Finding> discover_libraries();

}  // namespace stoker::cuda
