// Converts runs of elements between dtypes, on the host.
#pragma once

#include "stoker/dtype.h"

namespace stoker {

/// Writes `count` adjacent elements, read `byte_stride` apart.
using Converter = void (*)(void* to, const void* from, std::int64_t byte_stride, std::int64_t count);

Converter converter(DType from, DType to);

/// The dtype that does the arithmetic of `dtype`: types narrower than 32 bits widen.
constexpr DType compute_dtype(DType dtype) {
  if (dtype >= DType::Float8E4M3 && dtype <= DType::Float16) return DType::Float32;
  if (dtype <= DType::UInt16 || dtype == DType::Int8 || dtype == DType::Int16) return DType::Int32;
  return dtype;
}

/// Whether it is a number of 8 or 16 bits.
constexpr bool is_narrow_number(DType dtype) { return dtype != DType::Bool && compute_dtype(dtype) != dtype; }

inline double read_as_double(const void* element, DType dtype) {
  double value = 0;
  converter(dtype, DType::Float64)(&value, element, 0, 1);
  return value;
}

}  // namespace stoker
