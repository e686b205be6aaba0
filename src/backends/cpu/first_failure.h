#pragma once

#include <atomic>
#include <exception>

namespace stoker::cpu {

/// Keeps the first exception of a team, whose members must go on to reach every barrier.
class FirstFailure {
 public:
  void attempt(const auto& work) {
    if (failed_.load(std::memory_order_relaxed)) return;
    try {
      work();
    } catch (...) {
      if (!failed_.exchange(true)) exception_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::atomic<bool> failed_{false};
  std::exception_ptr exception_;
};

}  // namespace stoker::cpu
