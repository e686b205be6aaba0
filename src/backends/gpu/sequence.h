// Tasks, compiled and ready to be queued.
#pragma once

#include "backends/gpu/task.h"

namespace stoker::gpu {

class Sequence {
 public:
  Sequence(const std::vector<Task>& tasks, Backend& backend);

  /// `before_waiting` is called ahead of each task that reads the device's results.
  void queue(Bindings bindings, FunctionRef<void()> before_waiting) const;

  /// Whether it only queues work, as a recording needs.
  bool never_waits() const;

 private:
  struct Item {
    int kernel = 0;
    std::int64_t blocks = 0;
    std::vector<int> bindings;
    std::function<void(Bindings)> on_host;
    bool waits_for_device = false;
  };

  std::vector<Item> items_;
  std::shared_ptr<const Module> module_;
};

}  // namespace stoker::gpu
