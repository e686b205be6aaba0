// With F the distribution function and f the density, the slope is -(dF/dalpha) / (x f(x)).
#include "ops/gamma_slope.h"

#include <cmath>

#include "stoker/elementwise.h"

namespace stoker::detail {
namespace {

/// log(a) - digamma(a), by the asymptotic series at a + kShift.
Array log_above_digamma(const Array& a) {
  constexpr int kShift = 6;
  const Array r = 1 / (a + kShift);
  const Array r2 = square(r);
  Array gap = r / 2 + r2 * (1.0 / 12 - r2 * (1.0 / 120 - r2 / 252)) - log1p(kShift / a);
  for (int k = 0; k < kShift; ++k) gap = gap + 1 / (a + k);
  return gap;
}

/// For x <= 1, from the power series of F.
Array slope_by_series(const Array& log_x, const Array& alpha) {
  constexpr int kTerms = 12;
  const Array x = exp(log_x);
  Array weight = log(alpha + 1) - log_above_digamma(alpha + 1) - log_x;
  Array term = 1 / alpha;
  Array total = term * weight;
  for (int n = 1; n < kTerms; ++n) {
    const Array step = 1 / (alpha + n);
    term = term * x * step;
    weight = weight + step;
    total = total + term * weight;
  }
  return total;
}

/// For x >= 1. dF/dalpha is the integral of (log t - digamma(alpha)) f(t) over either tail. This takes the
/// one where that keeps its sign, by a double-exponential rule in log t, whose cost does not grow with alpha.
Array slope_by_quadrature(const Array& log_x, const Array& alpha) {
  constexpr int kFirstNode = -10;
  constexpr int kLastNode = 14;
  constexpr double kSpacing = 0.25;
  const Array x = exp(log_x);
  const Array log_ratio = log_x - log(alpha);
  const Array beyond_mean = where(less(alpha, 1), x - alpha, alpha * expm1(log_ratio));
  const Array score = log_ratio + log_above_digamma(alpha);
  const Array reach = where(less(score, 0), -1, 1) / (abs(beyond_mean) + sqrt(x));
  Array total = x * 0;
  for (int node = kFirstNode; node <= kLastNode; ++node) {
    const double t = node * kSpacing;
    const double distance = std::exp(t - std::exp(-t));
    const Array s = reach * distance;
    const Array density = exp(-beyond_mean * s - x * exp_above_tangent(s));
    total = total + (score + s) * density * (kSpacing * distance * (1 + std::exp(-t)));
  }
  return total * reach;
}

}  // namespace

Array exp_above_tangent(const Array& x) {
  return where(less(abs(x), 0.01), square(x) * (0.5 + x * (1.0 / 6 + x / 24)), expm1(x) - x);
}

Array log_gamma_variate_slope(const Array& log_x, const Array& alpha) {
  const Array slope = where(less(log_x, 0), slope_by_series(log_x, alpha), slope_by_quadrature(log_x, alpha));
  // A variate that has underflowed multiplies this by zero.
  return where(isfinite(slope), slope, 0);
}

}  // namespace stoker::detail
