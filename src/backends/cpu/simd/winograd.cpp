// The transforms of Winograd's convolution, for all channels of one tile.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

template <int kRows, int kColumns>
struct Coefficients {
  static constexpr int kOut = kRows, kIn = kColumns;
  float at[kRows][kColumns] = {};

  constexpr Coefficients<kColumns, kRows> transposed() const {
    Coefficients<kColumns, kRows> other;
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kColumns; ++j) other.at[j][i] = at[i][j];
    }
    return other;
  }
};

/// Toom and Cook's: evaluate at some points and at infinity, multiply, and interpolate.
template <int kTile>
struct ToomCook {
  static constexpr int kPoints = kTile + 2;
  Coefficients<kPoints, kPoints> input;
  Coefficients<kPoints, 3> weights;
  Coefficients<kTile, kPoints> output;

  constexpr ToomCook() {
    // For the larger tile, these round far better than 1 and 2 do.
    const std::array<double, 5> points =
        kTile == 2 ? std::array<double, 5>{0, 1, -1} : std::array<double, 5>{0, 0.625, -0.625, 1.5, -1.5};
    for (int i = 0; i < kPoints; ++i) {
      const bool is_finite = i < kPoints - 1;
      std::array<double, kPoints> others{1};  // the polynomial whose roots are the other points
      double scale = 1;
      for (int j = 0; j < kPoints - 1; ++j) {
        if (j == i) continue;
        for (int k = kPoints - 1; k >= 0; --k)
          others[k] = (k > 0 ? others[k - 1] : 0) - points[j] * others[k];
        if (is_finite) scale /= points[i] - points[j];
      }
      double power = 1;
      for (int k = 0; k < kPoints; ++k, power *= is_finite ? points[i] : 1) {
        input.at[i][k] = static_cast<float>(others[k]);
        if (k < 3 && (is_finite || k == 2)) weights.at[i][k] = static_cast<float>(power * scale);
        if (k < kTile && (is_finite || k == kTile - 1)) output.at[k][i] = static_cast<float>(power);
      }
    }
  }
};

/// Row `row` of `matrix` times the vectors `stride` apart. Unrolled, it has no term for a zero.
HWY_INLINE V combination(const auto& matrix, int row, const V* x, std::int64_t stride) {
  V sum = hn::Zero(d);
  bool is_first = true;
  STOKER_UNROLL for (int k = 0; k < matrix.kIn; ++k) {
    const float factor = matrix.at[row][k];
    if (factor == 0) continue;
    const V term = x[k * stride];
    sum = is_first       ? (factor == 1 ? term : hn::Mul(term, hn::Set(d, factor)))
          : factor == 1  ? hn::Add(sum, term)
          : factor == -1 ? hn::Sub(sum, term)
                         : hn::MulAdd(term, hn::Set(d, factor), sum);
    is_first = false;
  }
  return sum;
}

/// to = kMatrix from kMatrix^T
template <auto kMatrix>
void transform_tile(const float* const* from, float* const* to, std::int64_t channels) {
  constexpr int kIn = kMatrix.kIn;
  constexpr int kOut = kMatrix.kOut;
  for_each_vector(channels, [&](auto first, auto count) HWY_ATTR {
    V half[kOut * kIn];
    STOKER_UNROLL for (int j = 0; j < kIn; ++j) {
      V column[kIn];
      STOKER_UNROLL for (int i = 0; i < kIn; ++i) column[i] = load_first(d, from[i * kIn + j] + first, count);
      STOKER_UNROLL for (int i = 0; i < kOut; ++i) half[i * kIn + j] = combination(kMatrix, i, column, 1);
    }
    STOKER_UNROLL for (int i = 0; i < kOut; ++i) {
      STOKER_UNROLL for (int j = 0; j < kOut; ++j)
          store_first(combination(kMatrix, j, half + i * kIn, 1), d, to[i * kOut + j] + first, count);
    }
  });
}

template <int kTile>
constexpr WinogradTransforms transforms_for() {
  constexpr ToomCook<kTile> kMatrices;
  return {transform_tile<kMatrices.input>, transform_tile<kMatrices.weights>,
          transform_tile<kMatrices.output>, transform_tile<kMatrices.output.transposed()>,
          transform_tile<kMatrices.weights.transposed()>};
}

}  // namespace

constexpr WinogradKernels kWinogradKernels{transforms_for<2>(), transforms_for<4>()};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::WinogradKernels* stoker::cpu::winograd_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kWinogradKernels);
}
#endif
