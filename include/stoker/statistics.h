// Order statistics and counts, as NumPy's.
#pragma once

#include "stoker/reductions.h"

namespace stoker {

/// What a quantile that falls between two elements is.
enum class Between : std::uint8_t { Linear, Lower, Higher, Midpoint, Nearest };

/// `q` is from 0 to 1, and its axes come first in the result.
Array quantile(const Array& x, const Array& q, const OptionalAxes& axis = std::nullopt, bool keepdims = false,
               Between between = Between::Linear, bool skips_nan = false);

/// Counts, or sums `weights`, by value along the last axis. For a traced `x`, the result has `minlength`
/// bins, and a larger value throws OutOfRangeError.
Array bincount(const Array& x, const std::optional<Array>& weights = std::nullopt,
               std::int64_t minlength = 0);

}  // namespace stoker
