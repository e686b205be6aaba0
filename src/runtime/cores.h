#pragma once

namespace stoker::runtime {

/// The cores that this process can keep busy, given its affinity and its container's quota.
int usable_cores();

}  // namespace stoker::runtime
