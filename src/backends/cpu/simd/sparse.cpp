// Products whose left operand is a list of its nonzero elements.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/sparse.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <utility>

#include "backends/cpu/simd/vectors-inl.h"
#include "graph/shapes.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostVectors = 8;

using Indices = hn::RebindToSigned<D>;
constexpr Indices di;

/// The lanes that `stays` names, moved to the front, and their numbers.
HWY_INLINE void compress(V& values, hn::Mask<D> stays, hn::Vec<Indices>& lanes) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_SCALAR
  lanes = hn::Compress(hn::Iota(di, 0), hn::RebindMask(di, stays));
  values = hn::Compress(values, stays);
#else
  // Highway 1.0's own copies its table to the stack at each call.
  static constexpr auto kSetBits = [] {
    std::array<std::array<std::int32_t, kLanes>, 1 << kLanes> table{};
    for (int bits = 0; bits < 1 << kLanes; ++bits) {
      for (int lane = 0, count = 0; lane < kLanes; ++lane) {
        if ((bits >> lane & 1) != 0) table[bits][count++] = lane;
      }
    }
    return table;
  }();
  std::array<std::uint8_t, 8> bits{};
  hn::StoreMaskBits(d, stays, bits.data());
  lanes = hn::LoadU(di, kSetBits[bits[0]].data());
  values = hn::TableLookupLanes(values, hn::IndicesFromVec(d, lanes));
#endif
}

void list_nonzeros(Matrix<const float> x, std::int64_t rows, std::int64_t columns, std::int32_t step,
                   SparseRows list) {
  std::int32_t count = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    list.starts[row] = count;
    for (std::int32_t j = 0; j < columns; j += kLanes) {
      // A last, short vector is read as the row's end, less the lanes that have been listed.
      const auto first = static_cast<std::int32_t>(std::min<std::int64_t>(j, columns - kLanes));
      V values = hn::LoadU(d, x.at(row, first));
      const auto stays = hn::Not(hn::Or(hn::Eq(values, hn::Zero(d)), hn::FirstN(d, j - first)));
      hn::Vec<Indices> lanes;
      compress(values, stays, lanes);
      hn::StoreU(values, d, list.values + count);
      hn::StoreU(hn::Mul(hn::Add(lanes, hn::Set(di, first)), hn::Set(di, step)), di, list.offsets + count);
      count += static_cast<std::int32_t>(hn::CountTrue(d, stays));
    }
  }
  list.starts[rows] = count;
}

/// The last vector ends at `length`, and so may overlap the one before it.
template <int kVectors>
void add_strip(SparseRows list, std::int64_t rows, const float* dense, float* out,
               const std::int32_t* row_offsets, std::int64_t length) {
  const auto place = [last = length - kLanes](int v) { return v + 1 < kVectors ? v * kLanes : last; };
  for (std::int64_t row = 0; row < rows; ++row) {
    if (list.starts[row] == list.starts[row + 1]) continue;
    V sums[kVectors];
    STOKER_UNROLL for (V& sum : sums) sum = hn::Zero(d);
    for (std::int32_t i = list.starts[row]; i < list.starts[row + 1]; ++i) {
      const V factor = hn::Set(d, list.values[i]);
      const float* from = dense + list.offsets[i];
      STOKER_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
          hn::MulAdd(factor, hn::LoadU(d, from + place(v)), sums[v]);
    }
    float* to = out + row_offsets[row];
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], hn::LoadU(d, to + place(v)));
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], d, to + place(v));
  }
}

constexpr auto kStrips = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{add_strip<kIndex + 1>...};
}(std::make_integer_sequence<int, kMostVectors>());

void add_product(SparseRows list, std::int64_t rows, const float* dense, float* out,
                 const std::int32_t* row_offsets, std::int64_t length) {
  const std::int64_t vectors = ceil_div(length, kLanes);
  const std::int64_t strips = ceil_div(vectors, kMostVectors);
  for (std::int64_t strip = 0; strip < strips; ++strip) {
    const std::int64_t first = vectors * strip / strips * kLanes;
    const std::int64_t count = std::min(length, vectors * (strip + 1) / strips * kLanes) - first;
    kStrips[ceil_div(count, kLanes) - 1](list, rows, dense + first, out + first, row_offsets, count);
  }
}

constexpr SparseKernels kSparseKernels{list_nonzeros, add_product};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::SparseKernels* stoker::cpu::sparse_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kSparseKernels);
}
#endif
