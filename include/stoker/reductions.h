// Functions along axes, as NumPy's. With no axis they take in the whole array.
#pragma once

#include <utility>

#include "stoker/array.h"

namespace stoker {

using OptionalAxes = std::optional<Axes>;

/// Booleans and integers narrower than 32 bits give 32-bit integers.
Array sum(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);
Array prod(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);
Array max(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);
Array min(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);
Array all(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);
Array any(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);
Array mean(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);
Array var(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);
Array logsumexp(const Array& x, const OptionalAxes& axis = std::nullopt, bool keepdims = false);

/// Positions are int32.
Array argmax(const Array& x, std::optional<int> axis = std::nullopt, bool keepdims = false);
Array argmin(const Array& x, std::optional<int> axis = std::nullopt, bool keepdims = false);

Array cumsum(const Array& x, std::optional<int> axis = std::nullopt);
Array cumprod(const Array& x, std::optional<int> axis = std::nullopt);

/// Stable, with NaN last.
Array argsort(const Array& x, std::optional<int> axis = -1);
Array sort(const Array& x, std::optional<int> axis = -1);

/// The `k` largest along the last axis, largest first, and their positions. Ties go to the earlier.
std::pair<Array, Array> top_k(const Array& x, std::int64_t k);

}  // namespace stoker
