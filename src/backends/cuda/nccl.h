// Sums over several cards, of this process or of a job's ranks, through NCCL.
#pragma once

#include "backends/cuda/context.h"

namespace stoker::cuda {

/// Null, with a warning, if NCCL is missing or does not start.
std::unique_ptr<gpu::Ring> make_ring(std::vector<Context*> contexts, int major);
std::unique_ptr<gpu::Ring> join_ring(Context& context, const gpu::Ranks& ranks, int major);

}  // namespace stoker::cuda
