// What the tasks that call a vendor's library share.
#pragma once

#include <algorithm>

#include "backends/gpu/backend.h"
#include "backends/gpu/task.h"

namespace stoker::gpu {

/// Multiply-adds. Less does not repay a launch of its own, and a separate pass for the epilogue.
inline constexpr double kLeastLibraryWork = 1 << 27;

/// A workspace comes from the device's pool, and counts towards its limit.
inline std::int64_t most_scratch(Backend& backend, std::size_t bytes) {
  return static_cast<std::int64_t>(std::min(bytes, backend.memory().stats().limit / 16));
}

inline Task call_task(std::shared_ptr<LibraryCall> call, std::vector<Storage> arrays,
                      const Storage& scratch) {
  Trials::note_use();
  return {.on_host = [call = std::move(call), arrays = std::move(arrays), scratch](Bindings bindings) {
    std::vector<DevicePointer> places;
    for (const Storage& array : arrays) places.push_back(locate(array, bindings));
    call->queue(places, locate(scratch, bindings));
  }};
}

}  // namespace stoker::gpu
