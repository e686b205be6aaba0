#include "backends/gpu/driver.h"

#include <algorithm>
#include <array>

namespace stoker::gpu {

void*& Driver::chosen_queue() const {
  // With no destructor, since memory is still given back while a thread ends.
  constexpr std::size_t kMostDevices = 256;
  thread_local std::array<std::pair<const Driver*, void*>, kMostDevices> choices{};
  auto* const choice = std::find_if(choices.data(), &choices.back(),
                                    [&](const auto& c) { return c.first == this || c.first == nullptr; });
  choice->first = this;
  return choice->second;
}

}  // namespace stoker::gpu
