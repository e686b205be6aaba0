#include "ops/arguments.h"

#include <algorithm>
#include <limits>

#include "array/state.h"
#include "graph/convert.h"
#include "stoker/elementwise.h"

namespace stoker::detail {

int checked_axis(std::string_view op, int axis, int rank) {
  if (axis < -rank || axis >= rank)
    throw ValueError(text(op, ": axis ", axis, " is out of bounds for array of dimension ", rank));
  return axis < 0 ? axis + rank : axis;
}

Axes checked_axes(std::string_view op, const std::optional<Axes>& axes, int rank) {
  if (!axes) return other_axes({}, rank);
  Axes result;
  for (const int given : *axes) {
    const int axis = checked_axis(op, given, rank);
    if (std::ranges::count(result, axis) > 0) throw ValueError(text(op, ": axis ", axis, " is given twice"));
    result.push_back(axis);
  }
  return result;
}

Shape checked_broadcast(std::string_view op, const Shape& a, const Shape& b) {
  std::optional<Shape> shape = broadcast_shapes(a, b);
  if (!shape) throw ValueError(text(op, ": shapes ", a, " and ", b, " do not broadcast"));
  return std::move(*shape);
}

void require_real(std::string_view op, DType dtype) {
  if (is_complex(dtype)) throw TypeError(text(op, ": needs real numbers, but received ", dtype));
}

void require_indexable(std::string_view op, std::int64_t extent) {
  if (extent > std::numeric_limits<std::int32_t>::max()) {
    throw ValueError(text(op, ": ", extent,
                          " positions are more than int32 indices can count. Work on the array in parts."));
  }
}

Array slice_axis(const Array& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  return apply([=](ir::Value v) { return ir::slice(v, axis, start, count, step); }, x);
}

DeviceScope beside(const Array& x) { return DeviceScope(backend_for({x})); }

Array positions(const Shape& shape, DType dtype) {
  return apply_graph(
      [&](ir::Graph& graph, const ir::Values&) { return ir::Values{ir::iota(graph, {dtype, shape})}; },
      {})[0];
}

Array count_along(int axis, int rank, std::int64_t extent, DType dtype) {
  return astype(positions(with_extent(Shape(rank, 1), axis, extent)), dtype);
}

DType operand_dtype(const Array& a, const Array& b, DType result) {
  return a.dtype() == result && b.dtype() == result && is_narrow_number(result) ? result
                                                                                : compute_dtype(result);
}

Array widened(const Array& x) { return astype(x, compute_dtype(inexact_dtype(x.dtype()))); }

std::int64_t known_extent(std::string_view op, const Array& count, std::string_view remedy) {
  if (count.is_traced())
    throw TraceError(
        text(op, ": the shape of the result depends on the data, which a compiled function cannot have. ",
             remedy));
  return count.item<std::int64_t>();
}

}  // namespace stoker::detail
