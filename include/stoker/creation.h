#pragma once

#include "stoker/array.h"

namespace stoker {

Array full(const Shape& shape, const Operand& value, std::optional<DType> dtype = std::nullopt);
Array zeros(const Shape& shape, DType dtype = DType::Float32);
Array ones(const Shape& shape, DType dtype = DType::Float32);

Array arange(double start, double stop, double step, DType dtype);
Array linspace(double start, double stop, std::int64_t num, bool endpoint = true,
               DType dtype = DType::Float32);

/// Ones on the diagonal `k` places above the main one.
Array eye(std::int64_t rows, std::int64_t columns, std::int64_t k = 0, DType dtype = DType::Float32);
/// Zeros above diagonal `k` of the last two axes.
Array tril(const Array& x, std::int64_t k = 0);
/// Zeros below it.
Array triu(const Array& x, std::int64_t k = 0);

}  // namespace stoker
