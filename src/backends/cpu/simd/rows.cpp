// Sums and maxima along the rows and columns of float32 matrices.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr std::int64_t kLanes = kLanesOf<D>;

/// A longer chain of additions is split in two, so that the error grows with the log of the length.
constexpr std::int64_t kLongestChain = 32;

HWY_INLINE float sum_short(const float* x, std::int64_t length) {
  V sum = hn::Zero(d);
  for (std::int64_t i = 0; i < length; i += kLanes) sum = hn::Add(sum, load_first(d, x + i, length - i));
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

float sum_long(const float* x, std::int64_t length) {
  if (length <= kLongestChain * kLanes) return sum_short(x, length);
  const std::int64_t half = length / (2 * kLanes) * kLanes;
  return sum_long(x, half) + sum_long(x + half, length - half);
}

HWY_INLINE float sum(const float* x, std::int64_t length) {
  return length <= kLongestChain * kLanes ? sum_short(x, length) : sum_long(x, length);
}

void sum_each_row(const float* x, std::int64_t rows, std::int64_t length, float* sums) {
  for (std::int64_t row = 0; row < rows; ++row) sums[row] = sum(x + row * length, length);
}

/// Sums `kVectors` vectors of columns, of which the last has `tail` lanes.
template <int kVectors>
void sum_strip(const float* x, std::int64_t rows, std::int64_t row_stride, std::int64_t tail, float* sums) {
  V totals[kVectors];
  if (rows > kLongestChain) {
    float halves[2][kVectors * kLanes] = {};
    sum_strip<kVectors>(x, rows / 2, row_stride, tail, halves[0]);
    sum_strip<kVectors>(x + rows / 2 * row_stride, rows - rows / 2, row_stride, tail, halves[1]);
    for (int v = 0; v < kVectors; ++v)
      totals[v] = hn::Add(hn::LoadU(d, halves[0] + v * kLanes), hn::LoadU(d, halves[1] + v * kLanes));
  } else {
    STOKER_UNROLL for (V& total : totals) total = hn::Zero(d);
    for (std::int64_t row = 0; row < rows; ++row, x += row_stride) {
      STOKER_UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[v] = hn::Add(totals[v], load_first(d, x + v * kLanes, v + 1 < kVectors ? kLanes : tail));
      }
    }
  }
  STOKER_UNROLL for (int v = 0; v < kVectors; ++v)
      store_first(totals[v], d, sums + v * kLanes, v + 1 < kVectors ? kLanes : tail);
}

void sum_each_column(const float* x, std::int64_t rows, std::int64_t row_stride, std::int64_t columns,
                     float* sums) {
  std::int64_t done = 0;
  for (; done + 4 * kLanes <= columns; done += 4 * kLanes)
    sum_strip<4>(x + done, rows, row_stride, kLanes, sums + done);
  if (columns - done > kLanes) {
    sum_strip<2>(x + done, rows, row_stride, columns - done - kLanes, sums + done);
    done += 2 * kLanes;
  }
  for (; done < columns; done += kLanes)
    sum_strip<1>(x + done, rows, row_stride, columns - done, sums + done);
}

/// A NaN may be passed over as the maximum: it spoils its row's sum in any case.
void subtract_row_max(const float* x, std::int64_t rows, std::int64_t length, float* out) {
  const V lowest = hn::Set(d, -INFINITY);
  for (std::int64_t row = 0; row < rows; ++row, x += length, out += length) {
    V most = lowest;
    for (std::int64_t i = 0; i < length; i += kLanes) {
      const auto present = hn::FirstN(d, std::min(kLanes, length - i));
      most = hn::Max(most, hn::IfThenElse(present, load_first(d, x + i, length - i), lowest));
    }
    most = hn::MaxOfLanes(d, most);
    for (std::int64_t i = 0; i < length; i += kLanes)
      store_first(hn::Sub(load_first(d, x + i, length - i), most), d, out + i, length - i);
  }
}

void divide_by_row_sum(float* x, std::int64_t rows, std::int64_t length) {
  // Sums first: short rows share vectors, and a load waits for any store that it overlaps.
  constexpr std::int64_t kGroup = 32;
  float sums[kGroup];
  for (std::int64_t first = 0; first < rows; first += kGroup) {
    const std::int64_t count = std::min(kGroup, rows - first);
    sum_each_row(x + first * length, count, length, sums);
    for (std::int64_t row = count - 1; row >= 0; --row) {
      float* values = x + (first + row) * length;
      const V total = hn::Set(d, sums[row]);
      for (std::int64_t i = 0; i < length; i += kLanes)
        store_first(hn::Div(load_first(d, values + i, length - i), total), d, values + i, length - i);
    }
  }
}

}  // namespace

void softmax_gradient(const float* y, std::int64_t rows, std::int64_t length, float* g) {
  for (std::int64_t row = 0; row < rows; ++row, y += length, g += length) {
    V along = hn::Zero(d);
    for (std::int64_t i = 0; i < length; i += kLanes)
      along = hn::MulAdd(load_first(d, y + i, length - i), load_first(d, g + i, length - i), along);
    along = hn::SumOfLanes(d, along);
    for (std::int64_t i = 0; i < length; i += kLanes)
      store_first(hn::Mul(load_first(d, y + i, length - i), hn::Sub(load_first(d, g + i, length - i), along)),
                  d, g + i, length - i);
  }
}

void add_bias(const float* bias, bool is_one_value, float share, float hidden, std::int64_t length,
              float* x) {
  for (std::int64_t i = 0; i < length; i += kLanes) {
    const V offset = is_one_value ? hn::Set(d, *bias) : load_first(d, bias + i, length - i);
    const V sum = hn::MulAdd(offset, hn::Set(d, share), load_first(d, x + i, length - i));
    store_first(hn::IfThenElse(hn::Eq(offset, hn::Set(d, -INFINITY)), hn::Set(d, hidden), sum), d, x + i,
                length - i);
  }
}

constexpr RowKernels kRowKernels{sum_each_row,      sum_each_column,  subtract_row_max,
                                 divide_by_row_sum, softmax_gradient, add_bias};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::RowKernels* stoker::cpu::row_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kRowKernels);
}
#endif
