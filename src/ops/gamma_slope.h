#pragma once

#include "stoker/array.h"

namespace stoker::detail {

/// exp(x) - 1 - x, accurate near zero too.
Array exp_above_tangent(const Array& x);

/// How the logarithm of a gamma variate moves with `alpha`, at a fixed quantile. This is its implicit
/// reparameterisation gradient (Figurnov et al., 2018), good to about five digits.
Array log_gamma_variate_slope(const Array& log_x, const Array& alpha);

}  // namespace stoker::detail
