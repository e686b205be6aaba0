// Finding elements, as NumPy's functions do. Positions are int32. Where the data decides a shape, the
// function throws TraceError for a traced array.
#pragma once

#include "stoker/array.h"

namespace stoker {

/// The coordinates of the elements that are not zero, an array per axis.
Arrays nonzero(const Array& x);

/// Where each of `values` would go in the ascending vector `sorted`: before its equals, or after them.
Array searchsorted(const Array& sorted, const Array& values, bool after_equals = false);

Array isin(const Array& x, const Array& candidates);

struct Unique {
  Array values;   ///< The distinct slices, ascending.
  Array first;    ///< Where each first occurs.
  Array inverse;  ///< Which of them each slice of the input is.
  Array counts;
};

/// Along the first axis. No NaN equals another. With `size`, that many are given: any spare ones repeat the
/// first, with a count of 0.
Unique unique(const Array& x, std::optional<std::int64_t> size = std::nullopt);

}  // namespace stoker
