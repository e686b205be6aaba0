// One place of a pooling or a depthwise convolution, for all its channels.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/folds.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

/// Taps interleave, which hides from the processor that an image is read in order.
constexpr std::int64_t kAhead = 2048;

/// `kVectors` vectors of channels from `first` on, of which the last has `tail` lanes.
template <int kVectors>
HWY_INLINE void sum_strip(const FoldRow<float>& row, std::int64_t first, std::int64_t tail) {
  V sums[kVectors];
  STOKER_UNROLL for (V& sum : sums) sum = hn::Zero(d);
  for (std::int64_t tap = 0; tap < row.taps; ++tap) {
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v) {
      const std::int64_t at = first + v * kLanes;
      const std::int64_t count = v + 1 < kVectors ? kLanes : tail;
      const V next = load_first(d, row.x + row.x_taps[tap] + at, count);
      sums[v] = row.weights != nullptr
                    ? hn::MulAdd(next, load_first(d, row.weights + row.weight_taps[tap] + at, count), sums[v])
                    : hn::Add(next, sums[v]);
    }
  }
  STOKER_UNROLL for (int v = 0; v < kVectors; ++v) store_first(
      sums[v], d, static_cast<float*>(row.out) + first + v * kLanes, v + 1 < kVectors ? kLanes : tail);
}

void sum(const FoldRow<float>& row) {
  std::int64_t done = 0;
  for (; done + 4 * kLanes <= row.channels; done += 4 * kLanes) sum_strip<4>(row, done, kLanes);
  for (; done < row.channels; done += kLanes) sum_strip<1>(row, done, row.channels - done);
}

/// The first NaN displaces everything.
void max(const FoldRow<float>& row) {
  const hn::RebindToSigned<D> di;
  for (std::int64_t first = 0; first < row.channels; first += kLanes) {
    const std::int64_t count = row.channels - first;
    V best = load_first(d, row.x + row.x_taps[0] + first, count);
    V where = hn::Zero(d);
    __builtin_prefetch(row.x + row.x_taps[0] + first + kAhead);
    for (std::int32_t tap = 1; tap < row.taps; ++tap) {
      const V next = load_first(d, row.x + row.x_taps[tap] + first, count);
      __builtin_prefetch(row.x + row.x_taps[tap] + first + kAhead);
      const auto stays = hn::Or(hn::Le(next, best), hn::IsNaN(best));
      best = hn::IfThenElse(stays, best, next);
      where = hn::IfThenElse(stays, where, hn::BitCast(d, hn::Set(di, tap)));
    }
    store_first(row.wants_position ? where : best, d, static_cast<float*>(row.out) + first, count);
  }
}

constexpr FoldKernels kFoldKernels{sum, max};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::FoldKernels* stoker::cpu::fold_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kFoldKernels);
}
#endif
