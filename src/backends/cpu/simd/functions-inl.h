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

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;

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

HWY_INLINE V exp(V x) { return or_nan(x, hn::Exp(d, clamp(x, 100))); }
HWY_INLINE V expm1(V x) {
  return hn::IfThenElse(hn::Gt(x, all(20)), exp(x), or_nan(x, hn::Expm1(d, clamp(x, 20))));
}
HWY_INLINE V log(V x) { return within_log_domain(x, 0, hn::Log(d, x)); }
HWY_INLINE V log1p(V x) {
  return hn::IfThenElse(hn::Gt(x, all(1e10F)), log(x), within_log_domain(x, -1, hn::Log1p(d, x)));
}

/// exp(x) = power * (1 + rest), for x held between -87 and 88. Recurrent layers spend much of their time
/// here, and need none of the range for which Highway's version pays.
struct Exponential {
  V power, rest;
};

HWY_INLINE Exponential split_exp(V x) {
  const hn::RebindToSigned<D> di;
  x = hn::IfThenElse(hn::Gt(x, all(88)), all(88), hn::IfThenElse(hn::Lt(x, all(-87)), all(-87), x));
  // Adding this rounds to a whole number, and leaves it in the low bits with the exponent's bias.
  const V shifter = all(0x1.8p23F + 127);
  const V shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), shifter);
  const V doublings = hn::Sub(shifted, shifter);
  // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 in two parts, of which the first multiplies exactly
  const V r = hn::MulAdd(doublings, all(2.12194440e-4F), hn::NegMulAdd(doublings, all(0.693359375F), x));
  const V curve = polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F);
  return {hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(di, shifted))), hn::MulAdd(hn::Mul(r, r), curve, r)};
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

/// Below 1, a Chebyshev fit of erf(x) / x in x squared. From 1 to 4, a weighted least-squares fit
/// of log(erfc(x)) in x - 1. Beyond, erf rounds to 1.
HWY_INLINE V erf(V x) {
  const V size = hn::Abs(clamp(x, 4));
  const V near =
      hn::Mul(size, polynomial(hn::Mul(size, size), 7.87587511e-05F, -8.0168643e-04F, 5.18908743e-03F,
                               -2.6854212e-02F, 0.112835947F, -0.376126267F, 1.12837917F));
  const V far = hn::Sub(
      all(1), hn::Exp(d, polynomial(hn::Sub(size, all(1)), 1.6537711e-04F, -1.74313289e-03F, 9.76836058e-03F,
                                    -4.14206469e-02F, -0.84314133F, -2.63896435F, -1.84960558F)));
  return or_nan(x, hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, all(1)), near, far), x));
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
