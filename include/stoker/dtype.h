// Element types and the rules that promote them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace stoker {

enum class DType : std::uint8_t {
  Bool,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Int8,
  Int16,
  Int32,
  Int64,
  Float8E4M3,
  Float8E5M2,
  BFloat16,
  Float16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

inline constexpr int kDTypeCount = static_cast<int>(DType::Complex128) + 1;

constexpr bool is_unsigned(DType t) { return t >= DType::UInt8 && t <= DType::UInt64; }
constexpr bool is_integer(DType t) { return t >= DType::UInt8 && t <= DType::Int64; }
constexpr bool is_float(DType t) { return t >= DType::Float8E4M3 && t <= DType::Float64; }
constexpr bool is_complex(DType t) { return t >= DType::Complex64; }
constexpr bool is_inexact(DType t) { return is_float(t) || is_complex(t); }

/// The dtype of a C++ boolean, integer, float or double.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr DType dtype_of() {
  if (std::is_same_v<T, bool>) return DType::Bool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  const int doublings = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::Int8 : DType::UInt8) + doublings);
}

/// NumPy's name for the type, such as "float32".
std::string_view name_of(DType dtype);
DType dtype_from_name(std::string_view name);

/// Bytes per element.
std::size_t size_of(DType dtype);

/// The type of `a + b`. As in Keras and JAX, an integer never widens a float.
DType promote_types(DType a, DType b);

}  // namespace stoker
