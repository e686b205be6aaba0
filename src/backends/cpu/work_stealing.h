// Lets a thread that has finished its share of a long job steal the end of its neighbours'. On a shared
// machine one core is often slower than the rest, and a barrier waits for the slowest.
#pragma once

#include <algorithm>
#include <atomic>

#include "backends/cpu/stages.h"

namespace stoker::cpu {

/// The tasks of one share that have been taken in this run.
struct alignas(64) TaskCounter {
  std::atomic<std::int64_t> taken{0};
};

/// Calls `run(first, last)` on chunks of the job's `part`th share until none is left. They get shorter,
/// so that the threads end together.
void take_from(const Share& share, int part, TaskCounter* counters, const auto& run) {
  const std::int64_t first = share.job->tasks * part / share.width;
  const std::int64_t count = share.job->tasks * (part + 1) / share.width - first;
  std::atomic<std::int64_t>& taken = counters[share.first_counter + part].taken;
  // The first chunk is the owner's, which keeps some of its rows in its cache.
  for (std::int64_t done = taken.load(std::memory_order_relaxed);
       done < count && (done > 0 || part == share.part);) {
    const std::int64_t end =
        std::min(count, done + std::max({(count - done) / 2, count / 10, std::int64_t{1}}));
    if (!taken.compare_exchange_weak(done, end, std::memory_order_relaxed)) continue;
    run(first + done, first + end);
    done = end;
  }
}

}  // namespace stoker::cpu
