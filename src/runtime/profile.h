// Records where each thread's and each stream's time goes. Off, a span costs one load.
//
// A thread is always doing exactly one thing, the innermost open span, so its totals add up to the wall time.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace stoker::runtime {

/// Await is waiting while another thread or a device computes. Wait is any other waiting.
enum class Activity : std::uint8_t { Compute, Input, Copy, Python, Compile, Wait, Await };
inline constexpr int kActivities = 7;

/// One run of a kernel.
struct Work {
  std::string layer;
  bool is_backward = false;
  double flops = 0, bytes = 0;
};

/// Something that time is spent on. A GPU's launch holds several kernels.
struct Site {
  Site() = default;
  Site(Activity activity, std::string name) : activity(activity), name(std::move(name)) {}
  /// For constants, which are made before anything could catch.
  Site(Activity activity, const char* name) noexcept : activity(activity), name(name) {}

  Activity activity = Activity::Compute;
  std::string name;
  std::vector<Work> work;
  mutable std::atomic<std::uint64_t> known_as{0};  // the profile's number, and its number there
};

inline std::atomic<bool> profiling{false};
inline bool is_profiling() { return profiling.load(std::memory_order_relaxed); }

/// In nanoseconds.
std::int64_t profile_clock();

/// For a thread of the engine's own, which has nothing to do outside spans. Threads of one name share a row
/// in turn.
void name_this_thread(std::string name);

class Span {
 public:
  /// This thread does `share` of a run of the site, as one of `width` threads.
  struct State {
    int site = 0;
    float share = 0;
    int width = 1;
  };

  Span() = default;
  explicit Span(const Site& site) { become(site); }
  ~Span() {
    if (profile_ != 0) close();
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  void become(const Site& site, float share = 1, int width = 1) {
    if (is_profiling()) open(site, share, width);
  }

 private:
  void open(const Site& site, float share, int width);
  void close();

  std::uint32_t profile_ = 0;
  State outer_;
};

/// Time that a device has measured, in the host's clock. With `shares`, the totals go to those.
struct TimeShare {
  const Site* site;
  double share, runs;
};
void add_device_time(const std::string& row, const Site& site, std::int64_t start, std::int64_t end,
                     std::span<const TimeShare> shares = {});

}  // namespace stoker::runtime
