// Device memory is taken as it is needed, up to a limit. An empty name means the current device.
#pragma once

#include <cstddef>
#include <string_view>

namespace stoker::memory {

/// In bytes.
struct Stats {
  std::size_t in_use = 0;
  std::size_t reserved = 0;  ///< In use, or kept for reuse.
  std::size_t peak = 0;      ///< The most that was ever in use.
  std::size_t limit = 0;
};

Stats stats(std::string_view device = {});

/// A size such as "2GiB" or "500000000", or a share of the device such as "40%".
void set_limit(std::string_view limit, std::string_view device = {});

/// Gives every device's reserved but unused memory back to its driver.
void release();

}  // namespace stoker::memory
