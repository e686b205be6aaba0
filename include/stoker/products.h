// Matrix and tensor products, as NumPy's.
#pragma once

#include <string_view>

#include "stoker/array.h"

namespace stoker {

/// Two int8 arrays give int32, as in Keras.
Array matmul(const Array& a, const Array& b);
Array tensordot(const Array& a, const Array& b, const Axes& a_axes, const Axes& b_axes);
Array dot(const Array& a, const Array& b);
Array outer(const Array& a, const Array& b);

/// Contracts the operands in pairs, from left to right.
Array einsum(std::string_view subscripts, const Arrays& operands);

}  // namespace stoker
