// One of a GPU's compute queues, with the failures that it has yet to report.
#pragma once

#include <deque>
#include <mutex>

#include "backends/gpu/checks.h"
#include "backends/gpu/stopwatch.h"

namespace stoker::gpu {

class Stream final : public runtime::Stream {
 public:
  /// Number 0 is the device's own queue, and any other is new.
  Stream(Driver& driver, int number);
  ~Stream() override;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  std::shared_ptr<runtime::Event> record(bool is_timed) override;
  void wait_for(const runtime::Event& event) override;
  bool is_idle() const override;
  void* handle() const override;
  void report() override;

  /// Null for the device's own.
  void* queue() const { return queue_; }
  Stopwatch& stopwatch() { return stopwatch_; }

  /// Remembers what was queued, since a device reports a fault only later.
  void note(std::shared_ptr<const std::string> operations);
  /// Runs `wait`, and adds to a fault what was queued before it.
  void with_fault_context(FunctionRef<void()> wait);

  /// For checks that were just queued, and whose status will be at the start of `status`.
  std::shared_ptr<runtime::PendingCheck> await(std::shared_ptr<const Checks> checks,
                                               std::shared_ptr<runtime::Buffer> status);

 private:
  class PendingCheck;

  void finish() override;

  Driver& driver_;
  void* queue_;
  Stopwatch stopwatch_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<const std::string>> recent_work_;
  std::vector<std::shared_ptr<PendingCheck>> unreported_;
};

}  // namespace stoker::gpu
