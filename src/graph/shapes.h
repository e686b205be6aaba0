// Arithmetic on shapes and strides.
#pragma once

#include <optional>

#include "stoker/shape.h"

namespace stoker {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

inline int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }

/// NumPy's broadcast of two shapes, if there is one.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

Shape with_extent(Shape shape, int axis, std::int64_t extent);
Shape without_axis(Shape shape, int axis);
Shape with_new_axis(Shape shape, int axis, std::int64_t extent = 1);
/// The extents, or strides, of `axes`.
Shape picked(const Shape& shape, const Axes& axes);
/// The axes below `rank` that are not in `axes`.
Axes other_axes(const Axes& axes, int rank);

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second, const std::vector<T>& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

/// A shape seen from one axis: everything before it, the axis, everything after it.
struct AxisSplit {
  std::int64_t outer, extent, inner;
};
AxisSplit split_at(const Shape& shape, int axis);

Strides row_major_strides(const Shape& shape);
bool is_row_major(const Shape& shape, const Strides& strides);

/// The strides that read an array of shape `from` as if it were broadcast to `to`.
Strides broadcast_strides(const Shape& from, const Strides& strides, const Shape& to);

/// Drops axes of extent 1 and joins neighbours that step as one. At least one axis remains.
void merge_axes(Shape& shape, Strides& strides);

/// The strides that give the same elements the shape `to`, unless that takes a copy.
std::optional<Strides> reshaped_strides(Shape from, Strides strides, const Shape& to);

}  // namespace stoker
