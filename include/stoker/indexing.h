// Reading and writing by position. Negative indices count from the end, and one that is out of range
// throws OutOfRangeError, from a compiled program too.
#pragma once

#include "stoker/array.h"

namespace stoker {

/// Python's start:stop:step.
struct Slice {
  std::optional<std::int64_t> start, stop, step;
};
/// start:start + length, for a `start` that is known only when the program runs.
struct Stretch {
  Array start;
  std::int64_t length;
};
struct NewAxis {};
struct Ellipsis {};
using Subscript = std::variant<std::int64_t, Slice, Stretch, NewAxis, Ellipsis, Array>;

/// NumPy's x[subscripts...]. A boolean mask decides the shape, so it cannot be a traced array.
Array index(const Array& x, const std::vector<Subscript>& subscripts);

Array take(const Array& x, const Array& indices, std::optional<int> axis = std::nullopt);
Array take_along_axis(const Array& x, const Array& indices, std::optional<int> axis = std::nullopt);

enum class Update : std::uint8_t { Replace, Add, Multiply, Max, Min };

/// `x` with `updates` applied in order. The last axis of `indices` addresses the first axes of `x`.
Array scatter_update(const Array& x, const Array& indices, const Array& updates,
                     Update how = Update::Replace);

/// The block of `shape` whose corner is `start`, a vector. A block that sticks out is moved inside.
Array dynamic_slice(const Array& x, const Array& start, const Shape& shape);
Array dynamic_update(const Array& x, const Array& start, const Array& block);

}  // namespace stoker
