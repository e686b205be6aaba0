#include "autodiff/rules.h"

#include <numbers>

#include "graph/composites.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::ir {
namespace {

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;

/// The part of the gradient of maximum(a, b) that goes to `a`. A tie is split evenly.
Value share(Value a, Value b) { return select(equal(a, b), 0.5, cast(greater(a, b), a.dtype())); }

Value zeros_like(Value x) { return full(*x.graph, x.spec(), 0); }

Value tabled_gradient(Value y, Value g, std::size_t index) {
  const Value none;
  const Value a = y.input(0);
  const Value b = y.input(y.node().inputs.size() - 1);
  switch (y.node().op) {
#define STOKER_UNARY(Name, name, domain, result, value, da) \
  case Op::Name: return da;
#define STOKER_BINARY(Name, name, domain, result, value, da, db) \
  case Op::Name: return index == 0 ? (da) : (db);
#include "stoker/elementwise.def"
    default: return none;
  }
}

Value transpose_gradient(Value y, Value g) {
  Axes inverse(y.rank());
  for (int axis = 0; axis < y.rank(); ++axis) inverse[y.node().attributes[axis]] = axis;
  return transpose(g, inverse);
}

Value slice_gradient(Value y, Value g) {
  const Value x = y.input(0);
  const auto& attributes = y.node().attributes;
  const auto [outer, extent, inner] = split_at(x.shape(), y.node().axis());
  const std::int64_t count = y.shape()[y.node().axis()];
  const Value positions = iota(*y.graph, {DType::Int32, {1, count, 1}}) * static_cast<double>(attributes[2]) +
                          static_cast<double>(attributes[1]);
  const Value zeros = full(*y.graph, {x.dtype(), {outer, extent, inner}}, 0);
  return reshape(scatter(zeros, positions, reshape(g, {outer, count, inner}), Combine::Sum), x.shape());
}

Value concatenate_gradient(Value y, Value g, std::size_t index) {
  const int axis = y.node().axis();
  std::int64_t start = 0;
  for (std::size_t i = 0; i < index; ++i) start += y.input(i).shape()[axis];
  return slice(g, axis, start, y.input(index).shape()[axis]);
}

/// The product of the elements before each one.
Value product_before(Value x, int axis) {
  const Value one = full(*x.graph, {x.dtype(), with_extent(x.shape(), axis, 1)}, 1);
  return slice(cumulate(concatenate({one, x}, axis), axis, Combine::Product), axis, 0, x.shape()[axis]);
}

Value reduce_gradient(Value y, Value g) {
  const Value x = y.input(0);
  const int axis = y.node().axis();
  if (y.node().combine() == Combine::Sum) return broadcast(g, x.shape());
  if (y.node().combine() == Combine::Product) {
    // Not y / x, which fails at zero.
    return g * product_before(x, axis) * flip(product_before(flip(x, axis), axis), axis);
  }
  const Value is_extreme = cast(equal(x, y), x.dtype());
  return is_extreme * (g / reduce(is_extreme, {axis}, Combine::Sum));
}

Value cumulate_gradient(Value y, Value g) {
  const int axis = y.node().axis();
  const auto sum_from_here = [axis](Value v) {
    return flip(cumulate(flip(v, axis), axis, Combine::Sum), axis);
  };
  if (y.node().combine() == Combine::Sum) return sum_from_here(g);
  // Dividing by x serves up to the first zero, which gets the products that leave it out.
  const Value x = y.input(0);
  const Value is_zero = equal(x, 0);
  const Value is_first_zero =
      bitwise_and(is_zero, equal(cumulate(cast(is_zero, DType::Int32), axis, Combine::Sum), 1));
  const Value without_it = cumulate(select(is_first_zero, 1, x), axis, Combine::Product);
  return select(is_first_zero, sum_from_here(g * without_it), sum_from_here(g * y) / select(is_zero, 1, x));
}

Value scatter_gradient(Value y, Value g, std::size_t index) {
  const Value x = y.input(0);
  const Value indices = y.input(1);
  const Value updates = y.input(2);
  switch (y.node().combine()) {
    case Combine::Sum: return index == 0 ? g : gather(g, indices);
    case Combine::Replace: {
      if (index == 0) return scatter(g, indices, zeros_like(updates), Combine::Replace);
      // Of the updates to one place, only the last shows.
      const Value turn =
          broadcast(iota(*y.graph, {DType::Int32, {1, updates.shape()[1], 1}}), updates.shape());
      const Value last =
          scatter(full(*y.graph, {DType::Int32, x.shape()}, -1), indices, turn, Combine::Replace);
      return select(equal(gather(last, indices), turn), gather(g, indices), 0);
    }
    case Combine::Max:
    case Combine::Min: {
      const Value kept = cast(equal(x, y), y.dtype());
      const Value won = cast(equal(updates, gather(y, indices)), y.dtype());
      const Value each = g / scatter(kept, indices, won, Combine::Sum);
      return index == 0 ? kept * each : won * gather(each, indices);
    }
    case Combine::Product: break;
  }
  throw NotImplementedError(
      "grad: a scatter that multiplies has no gradient. Wrap it in stop_gradient, or scatter-add "
      "logarithms.");
}

Value cross_entropy_gradient(Value y, Value g) {
  const Value logits = y.input(0);
  const Value target = cast(one_hot_mask(y.input(1), logits.shape().back()), logits.dtype());
  return (softmax(logits) - target) * reshape(g, with_new_axis(g.shape(), g.rank()));
}

Value before_unbroadcast(Value y, Value g, std::size_t index) {
  const Node& node = y.node();
  const Value x = y.input(0);
  const Axes last{y.rank() - 1};
  switch (node.op) {
    case Op::Copy:
    case Op::Broadcast: return g;
    case Op::Cast: return cast(g, x.dtype());
    case Op::Select: return index == 1 ? select(x, g, 0) : select(x, 0, g);
    case Op::Reshape: return reshape(g, x.shape());
    case Op::Transpose: return transpose_gradient(y, g);
    case Op::Slice: return slice_gradient(y, g);
    case Op::Concatenate: return concatenate_gradient(y, g, index);
    case Op::Reduce: return reduce_gradient(y, g);
    case Op::Cumulate: return cumulate_gradient(y, g);
    case Op::Matmul:
      return index == 0 ? matmul(g, transpose_matrices(y.input(1))) : matmul(transpose_matrices(x), g);
    case Op::Gather: return scatter(zeros_like(x), y.input(1), g, Combine::Sum);
    case Op::Scatter: return scatter_gradient(y, g, index);
    case Op::Softmax: return y * (g - reduce(g * y, last, Combine::Sum));
    case Op::LogSoftmax: return g - exp(y) * reduce(g, last, Combine::Sum);
    case Op::SparseCrossEntropy: return cross_entropy_gradient(y, g);
    default: return tabled_gradient(y, g, index);
  }
}

}  // namespace

Value input_gradient(Value y, Value g, std::size_t index) {
  const Value gradient = before_unbroadcast(y, g, index);
  return gradient ? sum_to(gradient, y.input(index).shape()) : gradient;
}

}  // namespace stoker::ir
