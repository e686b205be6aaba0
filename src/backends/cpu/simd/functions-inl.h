// Transcendental functions of float32 vectors. Highway's approximations hold on part of the number line
// only, so each is extended to infinities, NaN and the ends of its domain.
#if defined(STOKER_SIMD_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_SIMD_FUNCTIONS_INL_H
#undef STOKER_SIMD_FUNCTIONS_INL_H
#else
#define STOKER_SIMD_FUNCTIONS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <numbers>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

HWY_INLINE V all(float x) { return hn::Set(d, x); }
HWY_INLINE V or_nan(V x, V result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }
HWY_INLINE V clamp(V x, float bound) {
  return hn::Max(hn::Min(hn::IfThenZeroElse(hn::IsNaN(x), x), all(bound)), all(-bound));
}

/// Horner's rule, from the highest power.
template <class... Rest>
HWY_INLINE V polynomial(V x, float highest, Rest... rest) {
  V sum = all(highest);
  ((sum = hn::MulAdd(sum, x, all(rest))), ...);
  return sum;
}

/// `result` above `pole` and below infinity, and a logarithm's limits elsewhere.
HWY_INLINE V within_log_domain(V x, float pole, V result) {
  result = hn::IfThenElse(hn::Eq(x, all(INFINITY)), x, result);
  return hn::IfThenElse(hn::Gt(x, all(pole)), result,
                        hn::IfThenElse(hn::Eq(x, all(pole)), all(-INFINITY), all(NAN)));
}

/// NaN stays NaN.
HWY_INLINE V between(V x, float low, float high) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  return hn::Min(all(high), hn::Max(all(low), x));  // here both give their second operand if it is NaN
#else
  return hn::IfThenElse(hn::Gt(x, all(high)), all(high), hn::IfThenElse(hn::Lt(x, all(low)), all(low), x));
#endif
}

struct Exponential {
  V power, rest;
};

/// exp(x) * 2^kScale = power * (1 + rest), with x held to where the power has an exponent.
template <int kScale = 0>
HWY_INLINE Exponential split_exp(V x) {
  const hn::RebindToSigned<D> di;
  x = between(x, -87.2F, 88 - kScale);
  // Adding this rounds to a whole number, and leaves it in the low bits with the exponent's bias.
  const V shifter = all(0x1.8p23F + 127 + kScale);
  const V shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), shifter);
  const V doublings = hn::Sub(shifted, shifter);
  // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, of which the first multiplies exactly
  const V r = hn::MulAdd(doublings, all(2.12194440e-4F), hn::NegMulAdd(doublings, all(0.693359375F), x));
  // A minimax fit of (expm1(r) - r) / r^2, which leaves expm1 a relative error of 2e-8.
  const V curve = polynomial(r, 1.38825178e-03F, 8.36653821e-03F, 0.0416672006F, 0.166665435F, 0.49999997F);
  return {hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(di, shifted))), hn::MulAdd(hn::Mul(r, r), curve, r)};
}

/// It splits half the result, so that the largest floats fit. Results next to the denormals are zero too.
HWY_INLINE V exp(V x) {
  const auto [half, rest] = split_exp<-1>(x);
  return hn::Mul(half, hn::MulAdd(rest, all(2), all(2)));
}

HWY_INLINE V expm1(V x) {
  return hn::IfThenElse(hn::Gt(x, all(20)), exp(x), or_nan(x, hn::Expm1(d, clamp(x, 20))));
}
HWY_INLINE V log(V x) { return within_log_domain(x, 0, hn::Log(d, x)); }
HWY_INLINE V log1p(V x) {
  return hn::IfThenElse(hn::Gt(x, all(1e10F)), log(x), within_log_domain(x, -1, hn::Log1p(d, x)));
}

HWY_INLINE V tanh(V x) {
  const auto [power, rest] = split_exp(hn::Add(x, x));
  const V less_one = hn::MulAdd(power, rest, hn::Sub(power, all(1)));
  return hn::Div(less_one, hn::Add(less_one, all(2)));
}

HWY_INLINE V sigmoid(V x) {
  const auto [power, rest] = split_exp(hn::Neg(x));
  return hn::Div(all(1), hn::MulAdd(power, rest, hn::Add(power, all(1))));
}

HWY_INLINE V softplus(V x) {
  return or_nan(x, hn::Add(hn::Max(x, all(0)), hn::Log1p(d, exp(hn::Neg(hn::Abs(x))))));
}

/// A minimax fit of erf(x) / x, as a ratio of polynomials in x squared. From kFlat on, erf rounds to 1.
HWY_INLINE V erf(V x) {
  constexpr float kFlat = 3.92F;
  const V square = hn::Mul(x, x);
  const V above = polynomial(square, 2.05008581e-06F, 2.84883431e-04F, 3.76563997e-03F, 0.0527487948F,
                             0.190406977F, 2 * std::numbers::inv_sqrtpi_v<float>);
  const V below =
      polynomial(square, 3.80917367e-05F, 1.16254144e-03F, 0.0149692626F, 0.114109326F, 0.502076531F, 1.0F);
  const V ratio = hn::Div(hn::Mul(x, above), below);
  const auto is_flat = hn::Or(hn::Ge(square, all(kFlat * kFlat)), hn::Gt(hn::Abs(ratio), all(1)));
  return hn::IfThenElse(is_flat, hn::CopySignToAbs(all(1), x), ratio);
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
