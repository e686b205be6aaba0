#include "graph/shapes.h"

#include <algorithm>

#include "graph/text.h"
#include "stoker/error.h"

namespace stoker {

std::int64_t element_count(const Shape& shape) {
  // Leaves room to count bytes, and to add a few sizes, in 64 bits.
  constexpr std::int64_t kMost = std::int64_t{1} << 54;
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw ValueError(text("shape ", shape, " has a negative dimension"));
    empty |= extent == 0;
    if (extent > 0 && (__builtin_mul_overflow(count, extent, &count) || count > kMost)) {
      throw ValueError(text("shape ", shape, " has more elements than any machine can hold"));
    }
  }
  return empty ? 0 : count;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape result = a;
  for (std::size_t i = 0; i < b.size(); ++i) {
    std::int64_t& extent = result[a.size() - b.size() + i];
    if (extent == 1) {
      extent = b[i];
    } else if (b[i] != 1 && b[i] != extent) {
      return std::nullopt;
    }
  }
  return result;
}

Shape with_extent(Shape shape, int axis, std::int64_t extent) {
  shape[axis] = extent;
  return shape;
}

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

Shape with_new_axis(Shape shape, int axis, std::int64_t extent) {
  shape.insert(shape.begin() + axis, extent);
  return shape;
}

Shape picked(const Shape& shape, const Axes& axes) {
  Shape extents;
  for (const int axis : axes) extents.push_back(shape[axis]);
  return extents;
}

Axes other_axes(const Axes& axes, int rank) {
  Axes others;
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) == 0) others.push_back(axis);
  }
  return others;
}

AxisSplit split_at(const Shape& shape, int axis) {
  AxisSplit split{1, shape[axis], 1};
  for (int i = 0; i < axis; ++i) split.outer *= shape[i];
  for (int i = axis + 1; i < rank_of(shape); ++i) split.inner *= shape[i];
  return split;
}

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (int i = rank_of(shape) - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  std::int64_t expected = 1;
  for (int i = rank_of(shape) - 1; i >= 0; --i) {
    if (shape[i] != 1 && strides[i] != expected) return element_count(shape) == 0;
    expected *= shape[i];
  }
  return true;
}

Strides broadcast_strides(const Shape& from, const Strides& strides, const Shape& to) {
  Strides result(to.size(), 0);
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (from[i] != 1) result[to.size() - from.size() + i] = strides[i];
  }
  return result;
}

void merge_axes(Shape& shape, Strides& strides) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    if (kept > 0 && strides[kept - 1] == strides[i] * shape[i]) {
      shape[kept - 1] *= shape[i];
      strides[kept - 1] = strides[i];
    } else {
      shape[kept] = shape[i];
      strides[kept++] = strides[i];
    }
  }
  shape.resize(kept);
  strides.resize(kept);
  if (kept == 0) {
    shape.push_back(1);
    strides.push_back(0);
  }
}

std::optional<Strides> reshaped_strides(Shape from, Strides strides, const Shape& to) {
  if (is_row_major(from, strides)) return row_major_strides(to);
  merge_axes(from, strides);
  // Each new axis must be cut from a single merged axis.
  Strides result(to.size(), 0);
  std::size_t source = 0;
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (to[i] == 1) continue;
    if (from[source] % to[i] != 0) return std::nullopt;
    from[source] /= to[i];
    result[i] = strides[source] * from[source];
    if (from[source] == 1) ++source;
  }
  return result;
}

}  // namespace stoker
