#include "ops/sparse_rows.h"

#include "graph/composites/sparse_rows.h"
#include "ops/arguments.h"
#include "stoker/creation.h"

namespace stoker::detail {

Array sparse_rows(const Array& spans, const Array& columns, const Array& values, std::int64_t width,
                  std::int64_t capacity) {
  if (spans.dtype() != DType::Int32 || columns.dtype() != DType::Int32)
    throw TypeError("sparse_rows: the spans and the columns must be int32");
  if (spans.ndim() != 2 || spans.shape()[1] != 2 || columns.ndim() != 1 || columns.shape() != values.shape())
    throw ValueError(text("sparse_rows: needs spans of shape (rows, 2) and a column for each value, but got ",
                          spans.shape(), ", ", columns.shape(), " and ", values.shape()));
  if (spans.size() == 0 || values.size() == 0 || width <= 0 || capacity <= 0)
    return zeros({spans.shape()[0], width}, values.dtype());
  return apply(
      [&](ir::Value s, ir::Value c, ir::Value v) { return ir::SparseRows{s, c, v, width, capacity}.dense(); },
      spans, columns, values);
}

}  // namespace stoker::detail
