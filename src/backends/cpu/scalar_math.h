// The scalar functions that the elementwise table names and <cmath> lacks.
// Integer operations are total: none traps or is undefined, whatever the operands.
#pragma once

#include <cmath>
#include <complex>
#include <concepts>
#include <limits>
#include <numbers>
#include <type_traits>

namespace stoker::cpu {

template <class T>
constexpr bool is_negative(T a) {
  if constexpr (std::is_unsigned_v<T>) {
    return false;
  } else {
    return a < 0;
  }
}

template <class T>
T magnitude(T a) {
  if constexpr (std::floating_point<T>) {
    return std::fabs(a);
  } else {
    return is_negative(a) ? -a : a;
  }
}

template <class T>
T signum(T a) {
  return a > 0 ? T(1) : is_negative(a) ? T(-1) : a;
}

template <class T>
T log_one_plus_exp(T a) {
  return (a > 0 ? a : 0) + std::log1p(std::exp(-std::fabs(a)));
}

/// Winitzki's approximation, polished by Newton's method.
template <class T>
T inverse_erf(T a) {
  const double y = std::fabs(a);
  if (!(y < 1)) return y == 1 ? a * std::numeric_limits<T>::infinity() : std::numeric_limits<T>::quiet_NaN();
  constexpr double kShape = 0.147;
  const double log_rest = std::log1p(-y * y);
  const double middle = 2 / (std::numbers::pi * kShape) + log_rest / 2;
  double x = std::sqrt(std::sqrt(middle * middle - log_rest / kShape) - middle);
  for (int step = 0; step < (sizeof(T) == 4 ? 2 : 5); ++step) {
    const double excess = y < 0.5 ? std::erf(x) - y : (1 - y) - std::erfc(x);
    x -= excess * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return static_cast<T>(std::copysign(x, a));
}

/// Takes the sign of `b`, as in Python.
template <class T>
T floored_remainder(T a, T b) {
  T rest = 0;
  if constexpr (std::floating_point<T>) {
    rest = std::fmod(a, b);
  } else if (b != 0 && !(is_negative(b) && b == T(-1))) {
    rest = a % b;
  }
  return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
}

template <class T>
T floored_quotient(T a, T b) {
  if constexpr (std::floating_point<T>) {
    if (b == 0) return a / b;
    const T rest = std::fmod(a, b);
    return std::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  } else {
    if (b == 0) return 0;
    if (is_negative(b) && b == T(-1)) return -a;
    return a / b - (a % b != 0 && is_negative(a) != is_negative(b) ? 1 : 0);
  }
}

/// An integer to a negative power is truncated toward zero.
template <class T>
T raise(T a, T b) {
  if constexpr (std::integral<T>) {
    if (is_negative(b) && magnitude(a) != 1) return 0;
    T result = 1;
    for (auto bits = static_cast<std::make_unsigned_t<T>>(b); bits != 0; bits >>= 1, a *= a) {
      if ((bits & 1) != 0) result *= a;
    }
    return result;
  } else {
    return std::pow(a, b);
  }
}

template <class T>
bool shifts_everything_out(T b) {
  return static_cast<std::make_unsigned_t<T>>(b) >= 8 * sizeof(T);
}

template <class T>
T shift_left(T a, T b) {
  return shifts_everything_out(b) ? 0 : a << b;
}

template <class T>
T shift_right(T a, T b) {
  return !shifts_everything_out(b) ? a >> b : is_negative(a) ? T(-1) : 0;
}

}  // namespace stoker::cpu
