#pragma once

#include <cstdint>
#include <vector>

#include "stoker/dtype.h"

namespace stoker {

using Shape = std::vector<std::int64_t>;
using Strides = std::vector<std::int64_t>;
using Axes = std::vector<int>;

/// Throws for a negative dimension, or a count too large for any machine.
std::int64_t element_count(const Shape& shape);

/// What is known of an array before its values are.
struct ArraySpec {
  DType dtype = DType::Float32;
  Shape shape;

  std::int64_t size() const { return element_count(shape); }
  std::size_t bytes() const { return static_cast<std::size_t>(size()) * size_of(dtype); }
  bool operator==(const ArraySpec&) const = default;
};

}  // namespace stoker
