// One thread's or stream's part of a profile, in bounded memory.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "runtime/profile.h"

namespace stoker::runtime {

/// Times are nanoseconds since the profile began.
struct ProfileRow {
  enum class Kind : std::uint8_t { Caller, Helper, Device };

  struct Total {
    double seconds = 0;
    double wall_seconds = 0;  // shared among the threads that worked side by side
    double runs = 0;
    std::optional<double> flops;  // if the kernel counts its own
  };

  struct Interval {
    std::int64_t start, end;
    int site;
  };

  static constexpr int kWindowBits = 24;
  static constexpr std::size_t kBins = 512;

  std::string name;
  Kind kind = Kind::Caller;
  int thread_id = 0;
  std::vector<Total> totals;  // by site

  /// All that start in every `stride`-th window, and long ones wherever they are.
  std::vector<Interval> intervals;
  std::int64_t stride = 1;

  /// The time of each activity, over the whole run, in bins of 2^bin_bits.
  std::vector<std::array<std::int64_t, kActivities>> bins{kBins};
  int bin_bits = 14;

  void add_total(int site, double seconds, int width, double runs);
  void add_interval(const Interval& interval, Activity activity);
  /// Doubles the stride.
  void thin();

 private:
  bool keeps(const Interval& interval) const;
};

}  // namespace stoker::runtime
