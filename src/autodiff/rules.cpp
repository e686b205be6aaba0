#include "autodiff/rules.h"

#include <cmath>
#include <numbers>

#include "graph/shapes.h"
#include "graph/text.h"
#include "graph/windows.h"
#include "stoker/error.h"

namespace stoker::ir {
namespace {

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;

/// The part of the gradient of maximum(a, b) that goes to `a`. A tie is split evenly.
Value share(Value a, Value b) { return select(equal(a, b), 0.5, cast(greater(a, b), a.dtype())); }

/// g / divisor, but zero at a pole that nothing depends on, such as a root of zero that was then clipped.
Value unless_unused(Value g, Value divisor) {
  return g / select(bitwise_and(equal(g, 0), equal(divisor, 0)), INFINITY, divisor);
}

/// side / radius: zero at the origin, and with its limit at infinity.
Value cosine(Value side, Value radius) {
  return select(equal(abs(side), INFINITY), sign(side), side / select(equal(radius, 0), INFINITY, radius));
}

/// side / radius^2, without the square, which may overflow or vanish.
Value turning(Value side, Value radius) { return cosine(side, radius) / select(equal(radius, 0), 1, radius); }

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
    default: throw NotImplementedError(text("grad: ", name_of(y.node().op), " has no gradient rule"));
  }
}

Value transpose_gradient(Value y, Value g) {
  Axes inverse(y.rank());
  for (int axis = 0; axis < y.rank(); ++axis) inverse[y.node().get(attr::permutation)[axis]] = axis;
  return transpose(g, inverse);
}

Value slice_gradient(Value y, Value g) {
  const int axis = y.node().axis();
  const std::int64_t start = y.node().get(attr::start);
  const std::int64_t step = y.node().get(attr::step);
  const Shape& whole = y.input(0).shape();
  const std::int64_t lowest = step > 0 ? start : start + step * (y.shape()[axis] - 1);
  return pad(step > 0 ? g : flip(g, axis), whole, with_extent(Shape(whole.size(), 0), axis, lowest), 0,
             with_extent(Shape(whole.size(), 1), axis, std::abs(step)));
}

Value pad_gradient(Value y, Value g, std::size_t index) {
  const Shape& inner = y.input(0).shape();
  const Attributes& attributes = y.node().attributes;
  if (index == 1)
    return add_node(Op::Pad, y.spec(), {zeros_like(y.input(0)), constant(*y.graph, y.dtype(), 1)},
                    attributes) *
           g;
  for (std::size_t axis = 0; axis < inner.size(); ++axis)
    g = slice(g, static_cast<int>(axis), attributes[attr::before][axis], inner[axis],
              attributes[attr::steps][axis]);
  return g;
}

/// Only between complex numbers and their parts. The gradient of a complex number is conjugate.
Value bitcast_gradient(Value y, Value g) {
  const Value x = y.input(0);
  if (is_complex(x.dtype()) == is_complex(y.dtype())) return {};
  const Value parts = is_complex(x.dtype()) ? g : bitcast(g, x.spec());
  const Value is_imaginary = equal(bitwise_and(iota(*y.graph, {DType::Int32, parts.shape()}), 1), 1);
  const Value conjugate = select(is_imaginary, -parts, parts);
  return is_complex(x.dtype()) ? bitcast(conjugate, x.spec()) : conjugate;
}

/// Of equal maxima, the first takes all.
Value fold_gradient(Value y, Value g, std::size_t index) {
  const Value x = y.input(0);
  if (y.node().combine() == Combine::Sum)
    return broadcast(y.node().inputs.size() == 2 ? g * y.input(1 - index) : g, x.shape());
  Shape taps(x.rank(), 1);
  for (const int axis : y.node().get(attr::axes)) taps[axis] = x.shape()[axis];
  const Value winner = add_node(Op::ArgFold, {DType::Int32, y.shape()}, {x}, y.node().attributes);
  return select(equal(winner, iota(*y.graph, {DType::Int32, taps})), g, 0);
}

Value matmul_gradient(Value y, Value result_gradient, std::size_t index) {
  // Only a convolution's decomposition makes these, and a convolution has its own gradient.
  if (row_axes_of(y.node()) != 1 || y.input(0).rank() != y.rank())
    throw NotImplementedError("grad: a product whose rows or depth span several axes has no gradient");
  const auto [g, other] = in_one_dtype(result_gradient, y.input(1 - index));
  const Value transposed = transpose_matrices(other);
  return cast(index == 0 ? wide_matmul(g, transposed) : wide_matmul(transposed, g), y.input(index).dtype());
}

/// The product of the others that meet in one place, with zeros counted rather than divided by.
Value scatter_product_gradient(Value y, Value g, std::size_t index) {
  const Value x = y.input(0);
  const Value indices = y.input(1);
  const Value updates = y.input(2);
  const auto zeros_in = [](Value v) { return cast(equal(v, 0), DType::Int32); };
  const auto without_zeros = [](Value v) { return select(equal(v, 0), 1, v); };
  const auto beside_input = [&](Value v) { return index == 0 ? v : gather(v, indices); };
  const Value zeros = scatter(zeros_in(x), indices, zeros_in(updates), Combine::Sum);
  const Value product = scatter(without_zeros(x), indices, without_zeros(updates), Combine::Product);
  const Value own = y.input(index);
  return select(equal(beside_input(zeros), zeros_in(own)), beside_input(g * product) / without_zeros(own), 0);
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
  return scatter_product_gradient(y, g, index);
}

Value before_unbroadcast(Value y, Value g, std::size_t index) {
  const Node& node = y.node();
  const Value x = y.input(0);
  switch (node.op) {
    case Op::Copy:
    case Op::Broadcast: return g;
    case Op::Cast: return cast(g, x.dtype());
    case Op::Select: return index == 1 ? select(x, g, 0) : select(x, 0, g);
    case Op::Reshape: return reshape(g, x.shape());
    case Op::Transpose: return transpose_gradient(y, g);
    case Op::Slice: return slice_gradient(y, g);
    case Op::Window:
      return overlap_add(g, node.axis(), x.shape()[node.axis()], node.get(attr::stride),
                         node.get(attr::dilation));
    case Op::Pad: return pad_gradient(y, g, index);
    case Op::Bitcast: return bitcast_gradient(y, g);
    case Op::Fold: return fold_gradient(y, g, index);
    case Op::Reduce: return reduce_gradient(y, g);
    case Op::Cumulate: return cumulate_gradient(y, g);
    case Op::Matmul: return matmul_gradient(y, g, index);
    case Op::Gather: return scatter(zeros_like(x), y.input(1), g, Combine::Sum);
    case Op::Scatter: return scatter_gradient(y, g, index);
    default: return tabled_gradient(y, g, index);
  }
}

}  // namespace

Value input_gradient(Value y, Value g, std::size_t index) {
  const Value gradient = before_unbroadcast(y, g, index);
  return gradient ? sum_to(gradient, y.input(index).shape()) : gradient;
}

}  // namespace stoker::ir
