// Elementwise functions, with NumPy's names and broadcasting.
#pragma once

#include "stoker/array.h"

namespace stoker {

// One function for each row of the table: exp, add, maximum, less...
#define STOKER_UNARY(Name, name, ...) Array name(const Array& x);
#define STOKER_BINARY(Name, name, ...) Array name(const Operand& a, const Operand& b);
#include "stoker/elementwise.def"

inline Array operator-(const Array& x) { return negative(x); }
inline Array operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Array operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Array operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Array operator/(const Operand& a, const Operand& b) { return divide(a, b); }

/// Floats truncate toward zero and saturate on their way to integers; NaN becomes 0.
Array astype(const Array& x, DType dtype);
Array stop_gradient(const Array& x);
Array where(const Array& condition, const Operand& if_true, const Operand& if_false);
Array clip(const Array& x, const Operand& low, const Operand& high);

Array logical_and(const Operand& a, const Operand& b);
Array logical_or(const Operand& a, const Operand& b);
Array logical_xor(const Operand& a, const Operand& b);
Array logical_not(const Array& x);
Array invert(const Array& x);

Array isnan(const Array& x);
Array isinf(const Array& x);
Array isfinite(const Array& x);
Array isclose(const Operand& a, const Operand& b, double rtol = 1e-5, double atol = 1e-8,
              bool equal_nan = false);

Array round(const Array& x, int decimals = 0);
Array reciprocal(const Array& x);
Array exp2(const Array& x);
Array log2(const Array& x);
Array log10(const Array& x);
Array logaddexp(const Operand& a, const Operand& b);
/// Zero, with a zero gradient, where `b` is zero.
Array divide_no_nan(const Operand& a, const Operand& b);

Array real(const Array& x);
Array imag(const Array& x);
Array conjugate(const Array& x);
Array make_complex(const Array& real, const Array& imag);

/// Takes the sign of `a`, as in C.
Array fmod(const Operand& a, const Operand& b);
Array gcd(const Operand& a, const Operand& b);
Array signbit(const Array& x);
Array nextafter(const Operand& from, const Operand& towards);
/// The modified Bessel function of the first kind, of order 0.
Array i0(const Array& x);

}  // namespace stoker
