#include "backends/gpu/stopwatch.h"

#include <utility>

namespace stoker::gpu {
namespace {

using runtime::Activity;

constexpr std::size_t kMostLaps = 1024;

const runtime::Site kSteps{Activity::Compute, "a group of steps"};
const runtime::Site kCopy{Activity::Copy, "data, from the host"};

/// An event cannot be recorded inside a graph, and the group's own pair covers its launches.
thread_local bool is_inside_lap = false;

}  // namespace

void Stopwatch::time_launch(const std::shared_ptr<LaunchTimes>& times, int launch,
                            FunctionRef<void()> queue_work) {
  runtime::is_profiling() && !is_inside_lap ? time({times, launch}, queue_work) : queue_work();
}

void Stopwatch::time_steps(const std::shared_ptr<LaunchTimes>& times, std::int64_t steps,
                           FunctionRef<void()> queue_work) {
  struct Inside {
    Inside() { is_inside_lap = true; }
    ~Inside() { is_inside_lap = false; }
  };
  const Inside inside;
  runtime::is_profiling() ? time({times, -1, steps}, queue_work) : queue_work();
}

void Stopwatch::time(Lap lap, FunctionRef<void()> queue_work) {
  lap.start = driver_.mark(queue_, true);
  queue_work();
  lap.end = driver_.mark(queue_, true);
  std::unique_lock lock(mutex_);
  laps_.push_back(std::move(lap));
  const bool is_full = laps_.size() >= kMostLaps;
  lock.unlock();
  if (is_full) hand_in();
}

void Stopwatch::hand_in() {
  const std::scoped_lock lock(mutex_);
  const std::vector<Lap> laps = std::exchange(laps_, {});
  if (laps.empty()) return;
  // An event on an idle queue ties the device's clock to the host's.
  const QueueScope scope(driver_, compute_);
  driver_.finish(queue_);
  const auto now = driver_.mark(queue_, true);
  driver_.finish(queue_);
  const std::int64_t on_host = runtime::profile_clock();
  for (const Lap& lap : laps)
    add_to_profile(lap, on_host - static_cast<std::int64_t>(now->seconds_since(*lap.end) * 1e9));
}

void Stopwatch::add_to_profile(const Lap& lap, std::int64_t end) const {
  const double seconds = lap.end->seconds_since(*lap.start);
  const std::int64_t start = end - static_cast<std::int64_t>(seconds * 1e9);
  if (!lap.times) return runtime::add_device_time(row_, kCopy, start, end);
  if (lap.launch >= 0) {
    lap.times->seconds[lap.launch] = seconds;
    return runtime::add_device_time(row_, *lap.times->sites[lap.launch], start, end);
  }
  double total = 0;
  for (const auto& alone : lap.times->seconds) total += alone;
  std::vector<runtime::Portion> portions;
  for (std::size_t i = 0; total > 0 && i < lap.times->sites.size(); ++i)
    portions.push_back(
        {lap.times->sites[i].get(), lap.times->seconds[i] / total, static_cast<double>(lap.steps)});
  runtime::add_device_time(row_, kSteps, start, end, portions);
}

}  // namespace stoker::gpu
