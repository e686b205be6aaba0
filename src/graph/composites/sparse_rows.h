// A batch of rows that are picked from a sparse matrix, which stays whole and is read in place.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

namespace attr {
inline constexpr Key<std::int64_t> width{"width"}, capacity{"capacity"};
inline constexpr Key<bool> transposed{"transposed"};
}  // namespace attr

/// The first three inputs of each of the family, and the attributes that all have.
struct SparseRows {
  Value spans;    // int32[rows, 2]: where each row's nonzeros start, and how many it has
  Value columns;  // int32[n]: of each nonzero. None comes twice in a row
  Value values;   // [n]
  std::int64_t width = 0;
  /// No batch has more nonzeros. It stands in for their count, since shapes are fixed.
  std::int64_t capacity = 0;

  static SparseRows of(const Node& node, const Values& inputs);
  std::int64_t rows() const { return spans.shape()[0]; }

  /// [rows, width]. The compiler stores it only for readers other than products: see graph/sparse_products.h.
  Value dense() const;
  /// These rows, or their transpose, times `matrix`. That and the result have a first axis of extent 1.
  Value times(Value matrix, bool transposed) const;
};

/// A float32 SparseMatmul as one Scatter that reads only the nonzeros. Nothing, for any other node.
Value as_row_sums(const Node& node, const Values& inputs);

/// Whether it is such a Scatter. That starts from zeros, and takes an epilogue on every backend.
inline bool is_sparse_product(const Node& node) { return node.op == Op::Scatter && node.inputs.size() > 4; }

}  // namespace stoker::ir
