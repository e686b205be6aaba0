#include "stoker/dtype.h"

#include <algorithm>
#include <array>
#include <utility>

#include "graph/text.h"
#include "stoker/error.h"

namespace stoker {
namespace {

struct Description {
  std::string_view name;
  std::size_t bytes;
};

constexpr std::array<Description, kDTypeCount> kDTypes = {{
    {"bool", 1},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"float8_e4m3fn", 1},
    {"float8_e5m2", 1},
    {"bfloat16", 2},
    {"float16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
}};

DType signed_type_holding(DType unsigned_type) {
  switch (unsigned_type) {
    case DType::UInt8: return DType::Int16;
    case DType::UInt16:
    case DType::UInt32: return DType::Int32;  // Keras never promotes to 64 bits
    default: return DType::Float32;
  }
}

}  // namespace

std::string_view name_of(DType dtype) { return kDTypes[static_cast<int>(dtype)].name; }

std::size_t size_of(DType dtype) { return kDTypes[static_cast<int>(dtype)].bytes; }

DType dtype_from_name(std::string_view name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  throw TypeError(
      text("dtype '", name, "' is not supported: arrays hold booleans, integers, floats or complex numbers"));
}

DType promote_types(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == b) return a;
  if (is_unsigned(a) && is_integer(b) && !is_unsigned(b)) return std::max(signed_type_holding(a), b);
  if (a == DType::Float8E4M3 || a == DType::Float8E5M2) {
    throw TypeError(text(a, " and ", b, " have no common type: cast one of them first"));
  }
  if (a == DType::BFloat16 && b == DType::Float16) return DType::Float32;
  if (a == DType::Float64 && b == DType::Complex64) return DType::Complex128;
  return b;
}

}  // namespace stoker
