#include "runtime/profile_row.h"

#include <algorithm>

namespace stoker::runtime {
namespace {

constexpr std::size_t kMostIntervals = 1 << 15;

}  // namespace

void ProfileRow::add_total(int site, double seconds, int width, double runs) {
  if (site >= std::ssize(totals)) totals.resize(site + 1);
  totals[site].seconds += seconds;
  totals[site].wall_seconds += seconds / width;
  totals[site].runs += runs;
}

bool ProfileRow::keeps(const Interval& interval) const {
  return ((interval.start >> kWindowBits) & (stride - 1)) == 0 ||
         interval.end - interval.start >= stride << (kWindowBits - 6);
}

void ProfileRow::thin() {
  stride *= 2;
  std::erase_if(intervals, [this](const Interval& interval) { return !keeps(interval); });
}

void ProfileRow::add_interval(const Interval& interval, Activity activity) {
  // The first window always stays, so it alone may not fill the row.
  const bool has_room = interval.start >> kWindowBits > 0 || intervals.size() < kMostIntervals / 2;
  if (has_room && keeps(interval)) intervals.push_back(interval);
  while (intervals.size() >= kMostIntervals) thin();

  for (; interval.end >> bin_bits >= std::ssize(bins); ++bin_bits) {
    for (std::size_t i = 0; i < kBins; ++i) {
      for (int a = 0; a < kActivities; ++a)
        bins[i][a] = i < kBins / 2 ? bins[2 * i][a] + bins[2 * i + 1][a] : 0;
    }
  }
  for (std::int64_t at = interval.start; at < interval.end;) {
    const std::int64_t bin = at >> bin_bits;
    const std::int64_t until = std::min(interval.end, (bin + 1) << bin_bits);
    bins[bin][static_cast<int>(activity)] += until - at;
    at = until;
  }
}

}  // namespace stoker::runtime
