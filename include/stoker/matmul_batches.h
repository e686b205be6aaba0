// Products of stacks of matrices in host memory, which may be far larger than any device.
#pragma once

#include <functional>
#include <string>

#include "stoker/host_view.h"

namespace stoker {

struct BatchOptions {
  /// By default, the current one.
  std::vector<std::string> devices;
  /// Called on the caller's thread about 20 times a second, with the share that is done. It may throw, to
  /// stop.
  std::function<void(double)> on_progress;
};

/// out[p] = a[p] b[p], for a[pairs, m, k], b[pairs, k, n] and out[pairs, m, n] in any layout. It writes
/// through `out`. The products are cut into tiles that fit the devices' memory limits, and a device takes the
/// next tile whenever it has room. Returns how many each device took.
std::vector<std::int64_t> matmul_batches(const HostView& a, const HostView& b, const HostView& out,
                                         const BatchOptions& options = {});

}  // namespace stoker
