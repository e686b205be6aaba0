#include "graph/sparse_products.h"

#include <algorithm>

#include "graph/composites/sparse_rows.h"
#include "graph/convert.h"

namespace stoker::ir {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Whether `x` has the elements of its input in their order, but for rounding.
bool repeats_its_input(Value x) {
  switch (x.node().op) {
    case Op::Copy:
    case Op::StopGradient: return true;
    case Op::Cast: return is_float(x.dtype()) && !is_complex(x.input(0).dtype());
    case Op::Reshape:
    case Op::Broadcast: return without_ones(x.shape()) == without_ones(x.input(0).shape());
    default: return false;
  }
}

bool moves_elements(Value transposition) {
  Axes order = transposition.node().get(attr::permutation);
  std::erase_if(order, [&](int axis) { return transposition.input(0).shape()[axis] == 1; });
  return !std::ranges::is_sorted(order);
}

struct SparseOperand {
  SparseRows rows;
  bool is_transposed;
};

std::optional<SparseOperand> find_sparse_rows(Value operand) {
  bool is_transposed = false;
  Value x = operand;
  for (; x.node().op != Op::SparseToDense; x = x.input(0)) {
    if (x.node().op == Op::Transpose) {
      if (moves_elements(x)) is_transposed = !is_transposed;
    } else if (!repeats_its_input(x)) {
      return std::nullopt;
    }
  }
  // A single row turns into a column with no element moved.
  if (without_ones(x.shape()).size() < 2) is_transposed = operand.shape().end()[-2] != x.shape()[0];
  return SparseOperand{SparseRows::of(x.node(), inputs_of(x)), is_transposed};
}

/// Under mixed precision, rounding all the weights would cost more than the product does.
Value unrounded(Value x, DType dtype) {
  const bool is_rounded = x.node().op == Op::Cast && is_float(x.dtype()) && x.input(0).dtype() == dtype;
  return is_rounded && is_narrow_number(x.dtype()) ? x.input(0) : cast(x, dtype);
}

}  // namespace

Value as_sparse_product(const Node& node, const Values& inputs) {
  if (node.op != Op::Matmul || !is_float(node.spec.dtype) || row_axes_of(node) != 1) return {};
  const Shape& shape = node.spec.shape;
  const auto is_one_matrix = [&](Value x) {
    return x.shape().size() == shape.size() && x.size() > 0 &&
           x.size() == x.shape().end()[-2] * x.shape().back();
  };
  if (!std::ranges::all_of(inputs, is_one_matrix)) return {};
  const auto matrix = [&](Value x) {
    return reshape(unrounded(x, node.spec.dtype), {1, x.shape().end()[-2], x.shape().back()});
  };
  if (const auto left = find_sparse_rows(inputs[0]))
    return reshape(left->rows.times(matrix(inputs[1]), left->is_transposed), shape);
  if (const auto right = find_sparse_rows(inputs[1])) {
    const Value product = right->rows.times(transpose_matrices(matrix(inputs[0])), !right->is_transposed);
    return reshape(transpose_matrices(product), shape);
  }
  return {};
}

}  // namespace stoker::ir
