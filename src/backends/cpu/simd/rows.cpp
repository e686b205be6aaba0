// Sums and maxima along the rows and columns of float32 matrices.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE float sum_short(const float* x, std::int64_t length) {
  V sum = hn::Zero(d);
  for_each_vector(length,
                  [&](auto i, auto count) HWY_ATTR { sum = hn::Add(sum, load_first(d, x + i, count)); });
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

/// Replaces each vector of `x` with `change` of it and of its place, in `out`.
HWY_INLINE void transform(const float* x, std::int64_t length, float* out, const auto& change) {
  for_each_vector(length, [&](auto i, auto count) HWY_ATTR {
    store_first(change(load_first(d, x + i, count), i, count), d, out + i, count);
  });
}

/// Finds a figure for each row, then changes the rows by theirs. It goes a group at a time, so that the rows'
/// long chains overlap, and no load waits for a store that it overlaps, as those of short rows would.
HWY_INLINE void by_row_figures(std::int64_t rows, const auto& figure_of, const auto& change) {
  constexpr std::int64_t kGroup = 16;
  float figures[kGroup];
  for (std::int64_t first = 0; first < rows; first += kGroup) {
    const std::int64_t count = std::min(kGroup, rows - first);
    for (std::int64_t i = 0; i < count; ++i) figures[i] = figure_of(first + i);
    for (std::int64_t i = count - 1; i >= 0; --i) change(first + i, hn::Set(d, figures[i]));
  }
}

void max_of_each_row(const float* x, std::int64_t rows, std::int64_t length, float* maxima) {
  for (std::int64_t row = 0; row < rows; ++row, x += length) {
    V most = hn::Set(d, -INFINITY);
    auto has_nan = hn::FirstN(d, 0);
    for_each_vector(length, [&](auto i, auto count) HWY_ATTR {
      const V next = load_first(d, x + i, count);
      has_nan = hn::Or(has_nan, hn::IsNaN(next));
      most = count < kLanes ? hn::IfThenElse(hn::FirstN(d, count), hn::Max(most, next), most)
                            : hn::Max(most, next);
    });
    maxima[row] = hn::AllFalse(d, has_nan) ? hn::GetLane(hn::MaxOfLanes(d, most)) : NAN;
  }
}

/// A NaN may be passed over as the maximum: it spoils its row's sum in any case.
void subtract_row_max(const float* x, std::int64_t rows, std::int64_t length, float* out) {
  const auto max_of = [=](std::int64_t row) HWY_ATTR {
    V most = hn::Set(d, -INFINITY);
    for_each_vector(length, [&](auto i, auto count) HWY_ATTR {
      const V both = hn::Max(most, load_first(d, x + row * length + i, count));
      most = count < kLanes ? hn::IfThenElse(hn::FirstN(d, count), both, most) : both;
    });
    return hn::GetLane(hn::MaxOfLanes(d, most));
  };
  by_row_figures(rows, max_of, [=](std::int64_t row, V most) HWY_ATTR {
    transform(x + row * length, length, out + row * length,
              [=](V v, auto... /*place*/) HWY_ATTR { return hn::Sub(v, most); });
  });
}

void divide_by_row_sum(float* x, std::int64_t rows, std::int64_t length) {
  const auto share_of = [=](std::int64_t row) HWY_ATTR { return 1 / sum(x + row * length, length); };
  by_row_figures(rows, share_of, [=](std::int64_t row, V share) HWY_ATTR {
    transform(x + row * length, length, x + row * length,
              [=](V v, auto... /*place*/) HWY_ATTR { return hn::Mul(v, share); });
  });
}

void softmax_gradient(const float* y, std::int64_t rows, std::int64_t length, float* g) {
  const auto dot_of = [=](std::int64_t row) HWY_ATTR {
    V dot = hn::Zero(d);
    for_each_vector(length, [&](auto i, auto count) HWY_ATTR {
      dot = hn::MulAdd(load_first(d, y + row * length + i, count), load_first(d, g + row * length + i, count),
                       dot);
    });
    return hn::GetLane(hn::SumOfLanes(d, dot));
  };
  by_row_figures(rows, dot_of, [=](std::int64_t row, V dot) HWY_ATTR {
    transform(g + row * length, length, g + row * length, [=](V v, auto i, auto count) HWY_ATTR {
      return hn::Mul(load_first(d, y + row * length + i, count), hn::Sub(v, dot));
    });
  });
}

void add_bias(const float* bias, bool is_one_value, float share, float hidden, std::int64_t length,
              float* x) {
  transform(x, length, x, [=](V v, auto i, auto count) HWY_ATTR {
    const V offset = is_one_value ? hn::Set(d, *bias) : load_first(d, bias + i, count);
    return hn::IfThenElse(hn::Eq(offset, hn::Set(d, -INFINITY)), hn::Set(d, hidden),
                          hn::MulAdd(offset, hn::Set(d, share), v));
  });
}

/// The source row of an update that comes soon after the `n`th.
HWY_INLINE std::int64_t row_ahead(std::span<const RowUpdate> updates, std::size_t n) {
  constexpr std::size_t kRowsAhead = 12;
  return updates[std::min(n + kRowsAhead, updates.size() - 1)].from;
}

/// Adds the first `run` updates to `kVectors` vectors of one row, of which the last has `tail` lanes.
template <int kVectors>
HWY_INLINE void add_run(std::span<const RowUpdate> updates, std::size_t run, const float* source,
                        std::int64_t length, std::int64_t tail, float* sum) {
  const auto lanes = [=](int v) { return v + 1 < kVectors ? kLanes : tail; };
  V totals[kVectors];
  STOKER_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = load_first(d, sum + v * kLanes, lanes(v));
  for (std::size_t n = 0; n < run; ++n) {
    const V factor = hn::Set(d, updates[n].factor);
    const float* row = source + updates[n].from * length;
    const float* later = source + row_ahead(updates, n) * length;
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v) {
      __builtin_prefetch(later + v * kLanes);
      totals[v] = hn::MulAdd(factor, load_first(d, row + v * kLanes, lanes(v)), totals[v]);
    }
  }
  STOKER_UNROLL for (int v = 0; v < kVectors; ++v) store_first(totals[v], d, sum + v * kLanes, lanes(v));
}

/// The sums of a run of updates to one row stay in registers.
void add_rows(std::span<const RowUpdate> updates, const float* source, std::int64_t length, float* sums) {
  while (!updates.empty()) {
    std::size_t run = 1;
    while (run < updates.size() && updates[run].to == updates[0].to) ++run;
    float* sum = sums + updates[0].to * length;
    if (length == 1) {
      float total = *sum;
      for (std::size_t n = 0; n < run; ++n) {
        __builtin_prefetch(source + row_ahead(updates, n));
        total += updates[n].factor * source[updates[n].from];
      }
      *sum = total;
    } else {
      std::int64_t i = 0;
      for (; i + 4 * kLanes <= length; i += 4 * kLanes)
        add_run<4>(updates, run, source + i, length, kLanes, sum + i);
      for (; i < length; i += kLanes) add_run<1>(updates, run, source + i, length, length - i, sum + i);
    }
    updates = updates.subspan(run);
  }
}

}  // namespace

constexpr RowKernels kRowKernels{sum_each_row,      sum_each_column,  max_of_each_row, subtract_row_max,
                                 divide_by_row_sum, softmax_gradient, add_bias,        add_rows};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::RowKernels* stoker::cpu::row_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kRowKernels);
}
#endif
