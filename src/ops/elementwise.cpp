#include "stoker/elementwise.h"

#include <cmath>
#include <numbers>

#include "ops/arguments.h"

namespace stoker {
namespace {

using detail::apply;
using detail::inexact_dtype;
using ir::Op;
using ir::Value;

/// The dtype in which `op` works on operands of `dtype`.
DType working_dtype(Op op, DType dtype) {
  const ir::TableRow& row = ir::table_row(op);
  if (row.domain == ir::Domain::Inexact || row.domain == ir::Domain::RealFloat) dtype = inexact_dtype(dtype);
  if (row.domain == ir::Domain::Number && dtype == DType::Bool) dtype = DType::Int32;
  if (!ir::accepts(row.domain, dtype))
    throw TypeError(text(row.name, ": is not defined for ", dtype, ". Cast the operands first."));
  return dtype;
}

Array unary(Op op, const Array& x) {
  if (op == Op::Abs && is_complex(x.dtype())) return hypot(real(x), imag(x));
  const DType dtype = working_dtype(op, x.dtype());
  return apply([=](Value v) { return ir::unary(op, ir::cast(v, dtype)); }, x);
}

Array binary(Op op, const Operand& a, const Operand& b) {
  const DType dtype = working_dtype(op, result_type(a, b));
  return apply([=](Value x, Value y) { return ir::binary(op, x, y); }, a.as(dtype), b.as(dtype));
}

}  // namespace

#define STOKER_UNARY(Name, name, ...) \
  Array name(const Array& x) { return unary(Op::Name, x); }
#define STOKER_BINARY(Name, name, ...) \
  Array name(const Operand& a, const Operand& b) { return binary(Op::Name, a, b); }
#include "stoker/elementwise.def"

Array astype(const Array& x, DType dtype) { return Operand(x).as(dtype); }

Array stop_gradient(const Array& x) {
  return apply([](Value v) { return ir::unary(Op::StopGradient, v); }, x);
}

Array where(const Array& condition, const Operand& if_true, const Operand& if_false) {
  const DType dtype = result_type(if_true, if_false);
  return apply([](Value c, Value a, Value b) { return ir::select(ir::cast(c, DType::Bool), a, b); },
               condition, if_true.as(dtype), if_false.as(dtype));
}

Array clip(const Array& x, const Operand& low, const Operand& high) { return minimum(maximum(x, low), high); }

Array logical_and(const Operand& a, const Operand& b) {
  return bitwise_and(a.as(DType::Bool), b.as(DType::Bool));
}
Array logical_or(const Operand& a, const Operand& b) {
  return bitwise_or(a.as(DType::Bool), b.as(DType::Bool));
}
Array logical_xor(const Operand& a, const Operand& b) {
  return bitwise_xor(a.as(DType::Bool), b.as(DType::Bool));
}
Array logical_not(const Array& x) { return logical_xor(x, true); }
Array invert(const Array& x) { return x.dtype() == DType::Bool ? logical_not(x) : bitwise_xor(x, -1); }

Array isnan(const Array& x) { return not_equal(x, x); }
Array isinf(const Array& x) { return equal(abs(x), INFINITY); }
Array isfinite(const Array& x) { return less(abs(x), INFINITY); }

Array isclose(const Operand& a, const Operand& b, double rtol, double atol, bool equal_nan) {
  const DType dtype = inexact_dtype(result_type(a, b));
  const Array x = a.as(dtype);
  const Array y = b.as(dtype);
  const Array close =
      logical_or(equal(x, y), logical_and(isfinite(y), less_equal(abs(x - y), atol + rtol * abs(y))));
  return equal_nan ? logical_or(close, logical_and(isnan(x), isnan(y))) : close;
}

Array round(const Array& x, int decimals) {
  if (!is_inexact(x.dtype()) && decimals >= 0) return x;
  if (decimals == 0) return rint(x);
  const double scale = std::pow(10.0, std::abs(decimals));
  const Array wide =
      astype(x, is_inexact(x.dtype()) ? promote_types(x.dtype(), DType::Float32) : DType::Float64);
  if (decimals < 0) return astype(rint(wide / scale) * scale, x.dtype());
  // A number that overflows here has no digits so far down.
  const Array scaled = wide * scale;
  return astype(where(isfinite(scaled), rint(scaled) / scale, stop_gradient(wide)), x.dtype());
}

Array reciprocal(const Array& x) { return 1 / x; }
Array exp2(const Array& x) { return power(2.0, x); }
Array log2(const Array& x) { return log(x) / std::numbers::ln2; }
Array log10(const Array& x) { return log(x) / std::numbers::ln10; }

Array logaddexp(const Operand& a, const Operand& b) {
  const DType dtype = inexact_dtype(result_type(a, b));
  const Array x = a.as(dtype);
  const Array y = b.as(dtype);
  // Neither maximum nor abs, whose kinks at a tie would spoil the second derivative.
  const Array is_first = greater(x, y);
  const Array larger = where(is_first, x, y);
  const Array has_no_gap = logical_and(equal(x, y), isinf(x));
  return where(has_no_gap, maximum(x, y),
               larger + softplus(where(has_no_gap, 0, where(is_first, y, x) - larger)));
}

Array divide_no_nan(const Operand& a, const Operand& b) {
  const DType dtype = inexact_dtype(result_type(a, b));
  const Array divisor = b.as(dtype);
  const Array is_zero = equal(divisor, 0);
  return where(is_zero, 0, a.as(dtype) / where(is_zero, 1, divisor));
}

}  // namespace stoker
