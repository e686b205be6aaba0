// How each dtype is stored, and which C++ type does its arithmetic.
#pragma once

#include <cmath>
#include <complex>
#include <concepts>
#include <cstring>
#include <limits>
#include <type_traits>

#include "stoker/dtype.h"

namespace stoker {

/// A binary float format narrower than float32.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  bool has_infinity;

  float decode(std::uint32_t bits) const;
  /// Rounds to nearest, ties to even.
  std::uint32_t encode(float value) const;
};

template <class T>
concept ComplexNumber = std::same_as<T, std::complex<float>> || std::same_as<T, std::complex<double>>;

/// A cast defined for every value: floats saturate on their way to integers, and NaN gives 0.
template <class To, class From>
To cast_number(From value) {
  if constexpr (std::same_as<To, bool>) {
    return value != From(0);
  } else if constexpr (ComplexNumber<From> && !ComplexNumber<To>) {
    return cast_number<To>(value.real());
  } else if constexpr (ComplexNumber<To> && !ComplexNumber<From>) {
    return To(static_cast<To::value_type>(value));
  } else if constexpr (std::floating_point<From> && std::integral<To>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(value) ? To(0) : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// Loads and stores go through memcpy, because users' arrays need not be aligned.
template <class Stored, class Arithmetic = Stored>
struct PlainElement {
  using Compute = Arithmetic;
  static constexpr std::size_t kBytes = sizeof(Stored);

  static Compute load(const std::byte* from) {
    Stored value;
    std::memcpy(&value, from, kBytes);
    return value;
  }
  static void store(std::byte* to, auto value) {
    const auto stored = cast_number<Stored>(value);
    std::memcpy(to, &stored, kBytes);
  }
};

struct BoolElement : PlainElement<bool, std::int32_t> {
  static Compute load(const std::byte* from) { return *from != std::byte{0} ? 1 : 0; }
};

template <class Bits, SmallFloat kFormat>
struct SmallFloatElement {
  using Compute = float;
  static constexpr std::size_t kBytes = sizeof(Bits);

  static float load(const std::byte* from) { return kFormat.decode(PlainElement<Bits>::load(from)); }
  static void store(std::byte* to, auto value) {
    PlainElement<Bits>::store(to, kFormat.encode(cast_number<float>(value)));
  }
};

/// Calls `visitor` with the element description of `dtype`.
template <class Visitor>
decltype(auto) visit_element(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::Bool: return visitor(BoolElement{});
    case DType::UInt8: return visitor(PlainElement<std::uint8_t, std::int32_t>{});
    case DType::UInt16: return visitor(PlainElement<std::uint16_t, std::int32_t>{});
    case DType::UInt32: return visitor(PlainElement<std::uint32_t>{});
    case DType::UInt64: return visitor(PlainElement<std::uint64_t>{});
    case DType::Int8: return visitor(PlainElement<std::int8_t, std::int32_t>{});
    case DType::Int16: return visitor(PlainElement<std::int16_t, std::int32_t>{});
    case DType::Int32: return visitor(PlainElement<std::int32_t>{});
    case DType::Int64: return visitor(PlainElement<std::int64_t>{});
    case DType::Float8E4M3: return visitor(SmallFloatElement<std::uint8_t, SmallFloat{4, 3, false}>{});
    case DType::Float8E5M2: return visitor(SmallFloatElement<std::uint8_t, SmallFloat{5, 2, true}>{});
    case DType::BFloat16: return visitor(SmallFloatElement<std::uint16_t, SmallFloat{8, 7, true}>{});
    case DType::Float16: return visitor(SmallFloatElement<std::uint16_t, SmallFloat{5, 10, true}>{});
    case DType::Float32: return visitor(PlainElement<float>{});
    case DType::Float64: return visitor(PlainElement<double>{});
    case DType::Complex64: return visitor(PlainElement<std::complex<float>>{});
    case DType::Complex128: break;
  }
  return visitor(PlainElement<std::complex<double>>{});
}

/// Calls `visitor` with a zero of the C++ type that does the arithmetic of `dtype`.
template <class Visitor>
decltype(auto) visit_compute_type(DType dtype, Visitor&& visitor) {
  return visit_element(dtype, [&]<class Element>(Element) { return visitor(typename Element::Compute{}); });
}

}  // namespace stoker
