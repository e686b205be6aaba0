#include "stoker/creation.h"

#include <cmath>

#include "ops/arguments.h"
#include "stoker/elementwise.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

/// Column minus row, for each element of a matrix.
Array diagonal_numbers(std::int64_t rows, std::int64_t columns) {
  return detail::positions({1, columns}) - detail::positions({rows, 1});
}

Array diagonal_numbers(std::string_view op, const Array& x) {
  if (x.ndim() < 2) throw ValueError(text(op, ": needs at least two axes, but received shape ", x.shape()));
  const DeviceScope scope = detail::beside(x);
  return diagonal_numbers(x.shape().end()[-2], x.shape().back());
}

Array progression(double start, double step, std::int64_t count, DType dtype) {
  const Array steps = detail::positions({count}, DType::Int64);
  return astype(astype(steps, DType::Float64) * step + start, dtype);
}

}  // namespace

Array full(const Shape& shape, const Operand& value, std::optional<DType> dtype) {
  return broadcast_to(value.as(dtype.value_or(value.dtype())), shape);
}

Array zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }

Array ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

Array arange(double start, double stop, double step, DType dtype) {
  const double count = std::max(std::ceil((stop - start) / step), 0.0);
  if (step == 0 || !(count < 1e18))
    throw ValueError(text("arange: cannot count from ", start, " to ", stop, " in steps of ", step));
  const auto size = static_cast<std::int64_t>(count);
  if (dtype == DType::Int32 && start == 0 && step == 1) return detail::positions({size});
  return progression(start, step, size, dtype);
}

Array linspace(double start, double stop, std::int64_t num, bool endpoint, DType dtype) {
  const std::int64_t intervals = std::max<std::int64_t>(endpoint ? num - 1 : num, 1);
  return progression(start, (stop - start) / static_cast<double>(intervals), num, dtype);
}

Array eye(std::int64_t rows, std::int64_t columns, std::int64_t k, DType dtype) {
  return astype(equal(diagonal_numbers(rows, columns), k), dtype);
}

Array tril(const Array& x, std::int64_t k) {
  return where(less_equal(diagonal_numbers("tril", x), k), x, false);
}

Array triu(const Array& x, std::int64_t k) {
  return where(greater_equal(diagonal_numbers("triu", x), k), x, false);
}

}  // namespace stoker
