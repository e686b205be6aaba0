// A barrier for the threads of a process's replicas, which one that failed can break to release the rest.
#pragma once

#include <condition_variable>
#include <mutex>

#include "runtime/function_ref.h"
#include "runtime/profile.h"
#include "stoker/error.h"

namespace stoker::collectives {

/// Another replica has failed, and its error is the one to show.
struct Abandoned : Error {
  Abandoned() : Error("another replica has failed") {}
};

class Rendezvous {
 public:
  explicit Rendezvous(int size) : size_(size) {}

  /// The last to arrive calls `for_all` before any goes on.
  void arrive_and_wait(FunctionRef<void()> for_all = {}) {
    std::unique_lock lock(mutex_);
    if (is_abandoned_) throw Abandoned();
    if (++arrived_ == size_) {
      if (for_all) for_all();
      arrived_ = 0;
      ++generation_;
      changed_.notify_all();
      return;
    }
    static const runtime::Site kOthers{runtime::Activity::Wait, "the other replicas"};
    const runtime::Span span(kOthers);
    const std::uint64_t before = generation_;
    changed_.wait(lock, [&] { return generation_ != before || is_abandoned_; });
    if (generation_ == before) throw Abandoned();
  }

  void abandon() {
    const std::scoped_lock lock(mutex_);
    is_abandoned_ = true;
    changed_.notify_all();
  }

  /// While no thread is inside.
  void reopen() {
    is_abandoned_ = false;
    arrived_ = 0;
  }

 private:
  int size_;
  int arrived_ = 0;
  std::uint64_t generation_ = 0;
  bool is_abandoned_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace stoker::collectives
