// Checks and conversions that the operations share. `op` names the caller in errors.
#pragma once

#include <string_view>

#include "array/apply.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/devices.h"
#include "stoker/error.h"

namespace stoker::detail {

/// `axis` counted from the front.
int checked_axis(std::string_view op, int axis, int rank);

/// The same for several, in the order given. With none given, all of them.
Axes checked_axes(std::string_view op, const std::optional<Axes>& axes, int rank);

Shape checked_broadcast(std::string_view op, const Shape& a, const Shape& b);

/// Booleans and integers become float32.
inline DType inexact_dtype(DType dtype) { return is_inexact(dtype) ? dtype : DType::Float32; }

void require_real(std::string_view op, DType dtype);

/// Positions along an axis are int32.
void require_indexable(std::string_view op, std::int64_t extent);

/// A run of one axis. The arguments are trusted.
Array slice_axis(const Array& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1);

/// Arrays that are made while this lives go beside `x`.
DeviceScope beside(const Array& x);

/// 0, 1, ... on one axis of `rank`, ready to broadcast along the others.
Array count_along(int axis, int rank, std::int64_t extent, DType dtype = DType::Int32);

/// In the dtype that does the arithmetic of its floats: at least float32.
Array widened(const Array& x);

/// The dtype in which a product that gives `result` takes `a` and `b`: their own if that is `result`, and
/// otherwise the accumulator's.
DType operand_dtype(const Array& a, const Array& b, DType result);

/// The value of `count`, which decides a shape. Throws TraceError, with `remedy`, if it is traced.
std::int64_t known_extent(std::string_view op, const Array& count, std::string_view remedy);

/// Each element's row-major position.
Array positions(const Shape& shape, DType dtype = DType::Int32);

}  // namespace stoker::detail
