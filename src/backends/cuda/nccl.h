// Sums over several cards of this process, through NCCL.
#pragma once

#include "backends/cuda/context.h"

namespace stoker::cuda {

/// Null, with a warning, if NCCL is missing or does not start.
std::unique_ptr<gpu::Ring> make_ring(std::vector<Context*> contexts, int major);

}  // namespace stoker::cuda
