// Times a queue's work for the profile, by the device's own events. They are read later, so nothing waits.
#pragma once

#include <mutex>

#include "backends/gpu/driver.h"
#include "runtime/profile.h"

namespace stoker::gpu {

/// A sequence's launches, and how long each took when it was last timed alone.
struct LaunchTimes {
  std::vector<std::shared_ptr<const runtime::Site>> sites;
  std::vector<std::atomic<double>> seconds;
};

class Stopwatch {
 public:
  /// `compute` is the chosen queue that Compute stands for.
  Stopwatch(Driver& driver, Queue queue, void* compute, std::string row)
      : driver_(driver), queue_(queue), compute_(compute), row_(std::move(row)) {}

  // Each calls `queue_work`, and times it only during a profile.
  void time_launch(const std::shared_ptr<LaunchTimes>& times, int launch, FunctionRef<void()> queue_work);
  /// Steps that are replayed as one. Their time is divided as it was among the launches that were timed
  /// alone.
  void time_steps(const std::shared_ptr<LaunchTimes>& times, std::int64_t steps,
                  FunctionRef<void()> queue_work);
  void time_copy(FunctionRef<void()> queue_work) { time_steps(nullptr, 0, queue_work); }
  /// Calls `queue_work` with no timing of its launches, as a recording needs.
  static void leave_untimed(FunctionRef<void()> queue_work);

  /// Waits for what was timed, and adds it to the profile.
  void flush();

 private:
  struct Timing {
    std::shared_ptr<LaunchTimes> times;
    int launch = -1;
    std::int64_t steps = 0;
    std::unique_ptr<Event> start, end;
  };

  void time(Timing timing, FunctionRef<void()> queue_work);
  void add_to_profile(const Timing& timing, std::int64_t end) const;

  Driver& driver_;
  Queue queue_;
  void* compute_;
  std::string row_;
  std::mutex mutex_;
  std::vector<Timing> timings_;
};

}  // namespace stoker::gpu
