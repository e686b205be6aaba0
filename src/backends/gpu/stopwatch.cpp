#include "backends/gpu/stopwatch.h"

#include <utility>

namespace stoker::gpu {
namespace {

using runtime::Activity;

constexpr std::size_t kMostTimings = 1024;

const runtime::Site kSteps{Activity::Compute, "a group of steps"};
const runtime::Site kCopy{Activity::Copy, "data, from the host"};

/// An event cannot be recorded inside a graph, and the group's own pair covers its launches.
thread_local bool is_being_timed = false;

class TimedScope {
 public:
  TimedScope() : was_timed_(std::exchange(is_being_timed, true)) {}
  ~TimedScope() { is_being_timed = was_timed_; }
  TimedScope(const TimedScope&) = delete;
  TimedScope& operator=(const TimedScope&) = delete;

  bool is_outermost() const { return !was_timed_; }

 private:
  bool was_timed_;
};

}  // namespace

void Stopwatch::time_launch(const std::shared_ptr<LaunchTimes>& times, int launch,
                            FunctionRef<void()> queue_work) {
  const TimedScope scope;
  runtime::is_profiling() && scope.is_outermost() ? time({times, launch}, queue_work) : queue_work();
}

void Stopwatch::time_steps(const std::shared_ptr<LaunchTimes>& times, std::int64_t steps,
                           FunctionRef<void()> queue_work) {
  const TimedScope scope;
  runtime::is_profiling() ? time({times, -1, steps}, queue_work) : queue_work();
}

void Stopwatch::leave_untimed(FunctionRef<void()> queue_work) {
  const TimedScope scope;
  queue_work();
}

void Stopwatch::time(Timing timing, FunctionRef<void()> queue_work) {
  timing.start = driver_.mark(queue_, true);
  queue_work();
  timing.end = driver_.mark(queue_, true);
  std::unique_lock lock(mutex_);
  timings_.push_back(std::move(timing));
  const bool is_full = timings_.size() >= kMostTimings;
  lock.unlock();
  if (is_full) flush();
}

void Stopwatch::flush() {
  const std::scoped_lock lock(mutex_);
  const std::vector<Timing> timings = std::exchange(timings_, {});
  if (timings.empty()) return;
  // An event on an idle queue ties the device's clock to the host's.
  const QueueScope scope(driver_, compute_);
  driver_.finish(queue_);
  const auto now = driver_.mark(queue_, true);
  driver_.finish(queue_);
  const std::int64_t on_host = runtime::profile_clock();
  for (const Timing& timing : timings)
    add_to_profile(timing, on_host - static_cast<std::int64_t>(now->seconds_since(*timing.end) * 1e9));
}

void Stopwatch::add_to_profile(const Timing& timing, std::int64_t end) const {
  const double seconds = timing.end->seconds_since(*timing.start);
  const std::int64_t start = end - static_cast<std::int64_t>(seconds * 1e9);
  if (!timing.times) return runtime::add_device_time(row_, kCopy, start, end);
  if (timing.launch >= 0) {
    timing.times->seconds[timing.launch] = seconds;
    return runtime::add_device_time(row_, *timing.times->sites[timing.launch], start, end);
  }
  double total = 0;
  for (const auto& alone : timing.times->seconds) total += alone;
  std::vector<runtime::TimeShare> shares;
  for (std::size_t i = 0; total > 0 && i < timing.times->sites.size(); ++i)
    shares.push_back(
        {timing.times->sites[i].get(), timing.times->seconds[i] / total, static_cast<double>(timing.steps)});
  runtime::add_device_time(row_, kSteps, start, end, shares);
}

}  // namespace stoker::gpu
