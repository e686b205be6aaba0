// Elementwise functions that look inside a number, or that take many steps.
#include <cmath>
#include <numbers>

#include "array/state.h"
#include "ops/arguments.h"
#include "stoker/control.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/grad.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

Array complex_part(const Array& x, int part) {
  const Array pairs =
      view(expand_dims(x, {-1}), x.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64);
  return reshape(detail::slice_axis(pairs, x.ndim(), part, 1), x.shape());
}

/// The signed integers with the bits of `x`.
Array bits_of(const Array& x) {
  const std::size_t bytes = size_of(x.dtype());
  return view(x, bytes == 1   ? DType::Int8
                 : bytes == 2 ? DType::Int16
                 : bytes == 4 ? DType::Int32
                              : DType::Int64);
}

}  // namespace

Array real(const Array& x) { return is_complex(x.dtype()) ? complex_part(x, 0) : x; }

Array imag(const Array& x) {
  const DeviceScope scope = detail::beside(x);
  return is_complex(x.dtype()) ? complex_part(x, 1) : zeros(x.shape(), x.dtype());
}

Array conjugate(const Array& x) { return is_complex(x.dtype()) ? make_complex(real(x), -imag(x)) : x; }

Array make_complex(const Array& real, const Array& imag) {
  const Array pairs = detail::widened(stack({real, imag}, -1));
  detail::require_real("make_complex", pairs.dtype());
  return reshape(view(pairs, pairs.dtype() == DType::Float32 ? DType::Complex64 : DType::Complex128),
                 real.shape());
}

Array fmod(const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b) == DType::Bool ? DType::Int32 : result_type(a, b);
  const Array x = a.as(dtype);
  const Array y = b.as(dtype);
  // Not abs(x): it has no slope at zero, and the lowest integer has no magnitude.
  if (is_float(dtype)) {
    const Array unit = astype(where(signbit(x), -1, 1), dtype);
    return unit * mod(unit * x, abs(y));
  }
  const Array rest = mod(x, y);
  return where(logical_and(not_equal(rest, 0), not_equal(less(x, 0), less(y, 0))), rest - y, rest);
}

Array gcd(const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b);
  if (!is_integer(dtype)) throw TypeError(text("gcd: needs integers, but received ", dtype));
  const DeviceScope scope(detail::backend_for({a.as(dtype), b.as(dtype)}));
  const Shape shape = detail::checked_broadcast("gcd", a.as(dtype).shape(), b.as(dtype).shape());
  const auto euclid = [](const Arrays& pair, const Arrays&) {
    const Array is_done = equal(pair[1], 0);
    return ScanResult{{where(is_done, pair[0], pair[1]), where(is_done, 0, mod(pair[0], pair[1]))}};
  };
  // Fibonacci numbers take longest: under 1.5 steps for each bit.
  const auto steps = static_cast<std::int64_t>(12 * size_of(dtype) + 3);
  return abs(
      scan(euclid, {broadcast_to(a.as(dtype), shape), broadcast_to(b.as(dtype), shape)}, {}, steps).carry[0]);
}

Array signbit(const Array& x) {
  detail::require_real("signbit", x.dtype());
  return less(is_float(x.dtype()) ? bits_of(x) : x, 0);
}

Array nextafter(const Operand& from, const Operand& towards) {
  const DType dtype = detail::inexact_dtype(result_type(from, towards));
  const Array x = from.as(dtype);
  const Array y = towards.as(dtype);
  // On the bits, since arithmetic would flush a denormal to zero.
  const Array step = where(equal(less(x, y), greater(x, 0)), bits_of(x) + 1, bits_of(x) - 1);
  const Array next = where(equal(x, 0), bits_of(sign(y) * 0) + 1, step);
  const Array result = view(
      where(logical_or(isnan(x), isnan(y)), bits_of(x + y), where(equal(x, y), bits_of(y), next)), dtype);
  return with_gradient({result}, {broadcast_to(x, result.shape())}, [](const Arrays& g) { return g; })[0];
}

Array i0(const Array& x) {
  // The power series up to 20, and the asymptotic one beyond, each in Horner's form.
  constexpr int kSwitch = 20;
  constexpr int kOverflown = 1000;
  constexpr int kPowerTerms = 40;
  constexpr int kAsymptoticTerms = 24;
  const Array size = abs(detail::widened(x));
  const Array is_near = less(size, kSwitch);
  const Array quarter_square = square(where(is_near, size, 0)) / 4;
  const Array large = where(is_near, kSwitch, minimum(size, kOverflown));
  Array near = quarter_square * 0;
  Array far = near;
  for (int k = kPowerTerms; k > 0; --k) near = 1 + near * quarter_square / (k * k);
  for (int k = kAsymptoticTerms; k > 0; --k) far = 1 + far * ((2 * k - 1) * (2 * k - 1) / (8.0 * k)) / large;
  const Array root = exp(large / 2);
  return astype(where(is_near, near, root * (far / sqrt(2 * std::numbers::pi * large)) * root),
                detail::inexact_dtype(x.dtype()));
}

}  // namespace stoker
