// Distributions that are drawn by rejection or by halving, in a fixed number of steps.
#include <bit>
#include <cmath>

#include "array/tape.h"
#include "ops/arguments.h"
#include "ops/gamma_slope.h"
#include "stoker/control.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/grad.h"
#include "stoker/random.h"
#include "stoker/reductions.h"
#include "stoker/shaping.h"

namespace stoker::random {
namespace {

Arrays split_key(const Array& key, std::int64_t count) { return unstack(bits(key, {count, 2})); }

Array parameter(std::string_view op, const Array& given, const Shape& shape, DType dtype) {
  if (broadcast_shapes(given.shape(), shape) != shape)
    throw ValueError(text(op, ": a parameter of shape ", given.shape(), " does not broadcast to ", shape));
  return broadcast_to(astype(given, dtype == DType::Float64 ? dtype : DType::Float32), shape);
}

/// The logarithm of a gamma variate, which for a small `alpha` may be too close to 0 for a float.
/// Marsaglia and Tsang's method (2000) accepts over 95% of its tries, so all six fail once in 10^8.
Array draw_log_gamma(const Array& key, const Array& alpha) {
  constexpr std::int64_t kTries = 6;
  const Arrays keys = split_key(key, 2 * kTries + 2);
  const Array is_small = less(alpha, 1);
  const Array d = where(is_small, alpha + 1, alpha) - 1.0 / 3;
  Array log_v = d * 0;
  for (std::int64_t i = 0; i < kTries; ++i) {
    const Array x = normal(keys[2 * i], alpha.shape(), alpha.dtype());
    const Array step = x / sqrt(9 * d);
    const Array is_positive = greater(step, -1);
    const Array tried = 3 * log1p(where(is_positive, step, 0));
    const Array bound = square(x) / 2 - d * detail::exp_above_tangent(tried);
    log_v = where(
        logical_and(is_positive, less(log(uniform(keys[2 * i + 1], alpha.shape(), alpha.dtype())), bound)),
        tried, log_v);
  }
  // A tiny alpha magnifies the steps between uniform numbers, so a second one fills them in.
  const Array fine = uniform(keys[2 * kTries], alpha.shape(), alpha.dtype());
  const Array finer = uniform(keys.back(), alpha.shape(), alpha.dtype());
  const Array u =
      where(less(fine, 0.5), fine + finer * (alpha.dtype() == DType::Float64 ? 0x1p-53 : 0x1p-24), fine);
  return where(less(alpha, 0), NAN, log(d) + log_v + where(is_small, log1p(-u) / alpha, 0));
}

/// `value`, through which a gradient for `source` is refused rather than left out.
Array without_gradient(std::string name, const Array& value, const Array& source) {
  const Arrays refusal = host_call(std::move(name), [](auto /*inputs*/, auto /*results*/) {}, {source},
                                   {ArraySpec{source.dtype(), Shape{}}});
  return with_gradient({value}, refusal, [](const Arrays& g) { return Arrays{sum(g[0])}; })[0];
}

/// Differentiating the sampler itself would leave out its rejections, which is biased.
Array log_gamma_variate(const Array& key, const Array& alpha) {
  if (!alpha.is_traced() && !detail::Tape::follows(alpha)) return draw_log_gamma(key, alpha);
  const Array fixed = stop_gradient(alpha);
  const Array log_x = draw_log_gamma(key, fixed);
  const Array slope = without_gradient("the gradient of a gamma or beta variate",
                                       detail::log_gamma_variate_slope(log_x, fixed), alpha);
  return with_gradient({log_x}, {alpha}, [&](const Arrays& g) { return Arrays{g[0] * slope}; })[0];
}

Array first_share(const Array& pair_of_logs) {
  const Arrays logs = unstack(pair_of_logs);
  // Unlike sigmoid's, this gradient survives where the share rounds to 1.
  return exp(-softplus(logs[1] - logs[0]));
}

}  // namespace

Array gamma(const Array& key, const Shape& shape, const Array& alpha, DType dtype) {
  return astype(exp(log_gamma_variate(key, parameter("gamma", alpha, shape, dtype))), dtype);
}

Array beta(const Array& key, const Shape& shape, const Array& alpha, const Array& beta, DType dtype) {
  const Array both = stack({parameter("beta", alpha, shape, dtype), parameter("beta", beta, shape, dtype)});
  return astype(first_share(log_gamma_variate(key, both)), dtype);
}

Array binomial(const Array& key, const Shape& shape, const Array& counts, const Array& probabilities,
               DType dtype) {
  // The median of n uniform numbers is a beta variate, and settles whether half of them lie below p.
  const auto halve = [](const Arrays& state, const Arrays& round_key) {
    const Array& successes = state[0];
    const Array& left = state[1];
    const Array& p = state[2];
    const Array rank = floor((left + 1) / 2);
    const Array median =
        first_share(draw_log_gamma(round_key[0], stack({maximum(rank, 1), left + 1 - rank})));
    const Array succeeds = logical_or(less(median, p), greater_equal(p, 1));
    return ScanResult{{successes + where(succeeds, rank, 0), where(succeeds, left - rank, relu(rank - 1)),
                       where(greater_equal(p, 1), p,
                             where(succeeds, (p - median) / (1 - median), divide_no_nan(p, median)))}};
  };
  const Array trials = stop_gradient(floor(parameter("binomial", counts, shape, dtype)));
  const bool is_known = !counts.is_traced() && counts.size() > 0;
  const auto rounds =
      static_cast<std::int64_t>(is_known ? std::bit_width(max(counts).item<std::uint64_t>()) : 32);
  const Array chance = stop_gradient(parameter("binomial", probabilities, shape, dtype));
  const Arrays start{where(logical_or(isnan(chance), less(trials, 0)), NAN, trials * 0), trials, chance};
  return astype(scan(halve, start, {bits(key, {rounds, 2})}).carry[0], dtype);
}

}  // namespace stoker::random
