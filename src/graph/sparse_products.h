// A step sees sparse rows as a dense array, and is differentiated as such. Only then are its products with
// that array replaced, so every way of writing one gains, and so does its gradient.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

/// `node` as a SparseMatmul, if it is a product of two matrices and one of them comes from a SparseToDense.
Value as_sparse_product(const Node& node, const Values& inputs);

}  // namespace stoker::ir
