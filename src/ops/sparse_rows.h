// Rows of a sparse matrix, as an array like any other.
#pragma once

#include "stoker/array.h"

namespace stoker::detail {

/// Row i has the `spans[i][1]` nonzeros that start at `spans[i][0]` in `columns` and `values`, and all rows
/// together at most `capacity`. In a program, a product with the result reads only those.
Array sparse_rows(const Array& spans, const Array& columns, const Array& values, std::int64_t width,
                  std::int64_t capacity);

}  // namespace stoker::detail
