// Tasks, compiled and ready to be queued.
#pragma once

#include "backends/gpu/stopwatch.h"
#include "backends/gpu/task.h"

namespace stoker::gpu {

class Sequence {
 public:
  /// The launches from `first` to `end`, as a recording.
  struct Stretch {
    int first, end;
    std::unique_ptr<Recording> recording;
  };

  Sequence(const std::vector<Task>& tasks, Backend& backend);

  static std::string source_of(const std::vector<Task>& tasks, Dialect dialect);

  /// `before_waiting` is called ahead of each task that reads the device's results.
  void queue(Bindings bindings, FunctionRef<void()> before_waiting,
             std::span<const Stretch> recorded = {}) const;
  /// What lies between the tasks that cannot be recorded, such as sums across devices. It must have run once.
  std::vector<Stretch> record_stretches(Bindings bindings) const;

  bool never_waits() const;
  bool can_be_recorded() const { return can_be_recorded_; }
  const std::shared_ptr<LaunchTimes>& times() const { return times_; }

 private:
  struct Item {
    int kernel = 0;
    std::int64_t blocks = 0;
    std::vector<int> bindings;
    std::function<void(Bindings)> on_host;
    bool waits_for_device = false;
    bool can_be_recorded = true;
    std::shared_ptr<const runtime::Site> site;
  };

  /// Returns the source of the launches that it lists in `items`.
  static std::string write(const std::vector<Task>& tasks, Dialect dialect, std::vector<Item>& items);
  void queue_item(const Item& item, Bindings bindings) const;

  Backend* backend_;
  std::vector<Item> items_;
  std::shared_ptr<LaunchTimes> times_ = std::make_shared<LaunchTimes>();
  bool can_be_recorded_;
  std::shared_ptr<const Module> module_;
};

}  // namespace stoker::gpu
