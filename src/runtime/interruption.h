// Ending a loop that may never end by itself. A run that is interrupted has written no variable.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

namespace stoker::runtime {

inline constexpr std::chrono::milliseconds kInterruptionPeriod{50};

/// While it lives, the long loops of this thread call `check`, which throws to end them.
class InterruptionScope {
 public:
  explicit InterruptionScope(std::function<void()> check)
      : check_(std::move(check)), outer_(std::exchange(innermost(), this)) {}
  ~InterruptionScope() { innermost() = outer_; }
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;

  /// For threads without a scope. An embedder sets it once, to answer signals.
  static auto& default_check() {
    static void (*check)() = [] {};
    return check;
  }

  static void check() { innermost() != nullptr ? innermost()->check_() : default_check()(); }

 private:
  static const InterruptionScope*& innermost() {
    thread_local const InterruptionScope* scope = nullptr;
    return scope;
  }

  std::function<void()> check_;
  const InterruptionScope* outer_;
};

/// Polled at each iteration of a loop, it checks once a period. So a short loop never does.
class InterruptionTimer {
 public:
  void poll() {
    if (--polls_left_ == 0) look_at_the_clock();
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// That costs a good part of a small iteration, so quick iterations do it less often.
  void look_at_the_clock() {
    const Clock::time_point now = Clock::now();
    const bool is_quick = now - std::exchange(last_look_, now) < std::chrono::milliseconds(1);
    polls_left_ = stride_ = is_quick ? std::min(2 * stride_, 64) : 1;
    if (now < due_) return;
    InterruptionScope::check();
    due_ = Clock::now() + kInterruptionPeriod;
  }

  Clock::time_point last_look_ = Clock::now();
  Clock::time_point due_ = last_look_ + kInterruptionPeriod;
  int stride_ = 4;
  int polls_left_ = stride_;
};

}  // namespace stoker::runtime
