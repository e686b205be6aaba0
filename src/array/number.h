// A number of the embedding language. It takes the dtype of the array beside it, as a C++ number does, but
// never wraps, and its owner makes the array.
#pragma once

#include <functional>

#include "stoker/array.h"

namespace stoker::detail {

struct Number {
  /// Empty for a float. An integer beyond 64 bits is the nearest one within them.
  std::optional<std::int64_t> integer;
  std::function<Array(DType)> as;
};

Operand operand_of(Number number);

/// Whether the integer type `dtype` holds `value`.
bool holds(DType dtype, std::int64_t value);

}  // namespace stoker::detail
