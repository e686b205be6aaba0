#include "runtime/profile_row.h"

#include <algorithm>

namespace stoker::runtime {
namespace {

constexpr std::size_t kMostStretches = 1 << 15;

}  // namespace

void ProfileRow::add_total(int site, double seconds, int width, double runs) {
  if (site >= std::ssize(totals)) totals.resize(site + 1);
  totals[site].seconds += seconds;
  totals[site].wall_seconds += seconds / width;
  totals[site].runs += runs;
}

bool ProfileRow::keeps(const Stretch& stretch) const {
  return ((stretch.start >> kWindowBits) & (stride - 1)) == 0 ||
         stretch.end - stretch.start >= stride << (kWindowBits - 6);
}

void ProfileRow::thin() {
  stride *= 2;
  std::erase_if(stretches, [this](const Stretch& stretch) { return !keeps(stretch); });
}

void ProfileRow::add_stretch(const Stretch& stretch, Activity activity) {
  // The first window always stays, so it alone may not fill the row.
  const bool has_room = stretch.start >> kWindowBits > 0 || stretches.size() < kMostStretches / 2;
  if (has_room && keeps(stretch)) stretches.push_back(stretch);
  while (stretches.size() >= kMostStretches) thin();

  for (; stretch.end >> bin_bits >= std::ssize(bins); ++bin_bits) {
    for (std::size_t i = 0; i < kBins; ++i) {
      for (int a = 0; a < kActivities; ++a)
        bins[i][a] = i < kBins / 2 ? bins[2 * i][a] + bins[2 * i + 1][a] : 0;
    }
  }
  for (std::int64_t at = stretch.start; at < stretch.end;) {
    const std::int64_t bin = at >> bin_bits;
    const std::int64_t until = std::min(stretch.end, (bin + 1) << bin_bits);
    bins[bin][static_cast<int>(activity)] += until - at;
    at = until;
  }
}

}  // namespace stoker::runtime
