#pragma once

namespace stoker::runtime {

/// For a running kernel whose work depends on the data. The profile takes the sum in place of the plan's
/// estimate.
void count_flops(double flops);

}  // namespace stoker::runtime
