// Counter-based random numbers. Each function is a pure function of its key, two uint32 words, so
// a program draws anew at each step by keeping its key in a variable and advancing it.
#pragma once

#include "stoker/array.h"

namespace stoker::random {

Array key(std::uint32_t seed, std::uint32_t stream = 0);

/// Random uint32.
Array bits(const Array& key, const Shape& shape);

/// In [0, 1).
Array uniform(const Array& key, const Shape& shape, DType dtype = DType::Float32);
Array normal(const Array& key, const Shape& shape, DType dtype = DType::Float32);
/// A standard normal, limited to [-2, 2].
Array truncated_normal(const Array& key, const Shape& shape, DType dtype = DType::Float32);
/// In [low, high).
Array randint(const Array& key, const Shape& shape, const Operand& low, const Operand& high,
              DType dtype = DType::Int32);

/// `samples` int32 classes for each row of `logits`, along a new last axis.
Array categorical(const Array& key, const Array& logits, std::int64_t samples);
Array shuffle(const Array& key, const Array& x, int axis = 0);

/// Zeros elements with probability `rate` and scales up the rest. The mask broadcasts from `mask_shape`.
Array dropout(const Array& key, const Array& x, const Operand& rate,
              const std::optional<Shape>& mask_shape = std::nullopt);

/// With scale 1. The parameters of these three broadcast to `shape`.
Array gamma(const Array& key, const Shape& shape, const Array& alpha, DType dtype = DType::Float32);
Array beta(const Array& key, const Shape& shape, const Array& alpha, const Array& beta,
           DType dtype = DType::Float32);
Array binomial(const Array& key, const Shape& shape, const Array& counts, const Array& probabilities,
               DType dtype = DType::Float32);

}  // namespace stoker::random
