// Functions that rearrange elements, as NumPy's do. Negative axes count from the end.
#pragma once

#include <utility>

#include "stoker/array.h"

namespace stoker {

/// One dimension may be -1.
Array reshape(const Array& x, Shape shape);
Array expand_dims(const Array& x, const Axes& axis);
Array squeeze(const Array& x, const std::optional<Axes>& axis = std::nullopt);
Array broadcast_to(const Array& x, const Shape& shape);

Array transpose(const Array& x, const std::optional<Axes>& axes = std::nullopt);
Array swapaxes(const Array& x, int axis1, int axis2);
Array moveaxis(const Array& x, const Axes& source, const Axes& destination);

Array concatenate(const Arrays& arrays, int axis = 0);
Array stack(const Arrays& arrays, int axis = 0);
/// Cuts `x` before each of `indices`.
Arrays split(const Array& x, const std::vector<std::int64_t>& indices, int axis = 0);
/// Cuts `x` into equal parts.
Arrays split(const Array& x, std::int64_t sections, int axis = 0);
Arrays unstack(const Array& x, int axis = 0);

Array tile(const Array& x, Shape repeats);
Array repeat(const Array& x, std::int64_t repeats, std::optional<int> axis = std::nullopt);
Array flip(const Array& x, const std::optional<Axes>& axis = std::nullopt);
Array roll(const Array& x, std::int64_t shift, std::optional<int> axis = std::nullopt);
/// `shift` is one integer, which may be known only when the program runs.
Array roll(const Array& x, const Array& shift, std::optional<int> axis = std::nullopt);

using Widths = std::vector<std::pair<std::int64_t, std::int64_t>>;

/// Adds (before, after) elements of `value` on each axis.
Array pad(const Array& x, const Widths& widths, const Operand& value = 0);

/// What lies beyond the ends of a b c d.
enum class Border : std::uint8_t {
  Nearest,    ///< a a | a b c d | d d
  Wrap,       ///< c d | a b c d | a b
  Mirror,     ///< c b | a b c d | c b
  Symmetric,  ///< b a | a b c d | d c
};

Array pad(const Array& x, const Widths& widths, Border border);

/// Diagonal `offset` of two axes, as a new last axis.
Array diagonal(const Array& x, std::int64_t offset = 0, int axis1 = 0, int axis2 = 1);
/// The same bytes as another dtype. The last axis grows or shrinks to fit.
Array view(const Array& x, DType dtype);

/// Replaces `axis` with two: each place where a window of `size` elements fits, and those elements.
Array sliding_windows(const Array& x, int axis, std::int64_t size, std::int64_t stride = 1,
                      std::int64_t dilation = 1);
/// Adds such windows up where they overlap, into an axis of `extent`.
Array overlap_add(const Array& windows, int axis, std::int64_t extent, std::int64_t stride = 1,
                  std::int64_t dilation = 1);

}  // namespace stoker
