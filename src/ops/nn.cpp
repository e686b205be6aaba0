#include "stoker/nn.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/composite.h"
#include "graph/composites/softmax.h"
#include "graph/convert.h"
#include "ops/arguments.h"
#include "ops/integers.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/reductions.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

using detail::apply;
using ir::Value;

Array as_float(std::string_view op, const Array& x) {
  detail::require_real(op, x.dtype());
  return astype(x, detail::inexact_dtype(x.dtype()));
}

Array classes_last(std::string_view op, const Array& x, int axis) {
  return moveaxis(as_float(op, x), {detail::checked_axis(op, axis, x.ndim())}, {-1});
}

void require_same_shape(std::string_view op, const Array& logits, const Array& targets,
                        std::string_view remedy) {
  if (logits.shape() != targets.shape()) {
    throw ValueError(text(op, ": the predictions and the targets must have the same shape, but have ",
                          logits.shape(), " and ", targets.shape(), ". ", remedy));
  }
}

/// `weight` times a `loss` from 0 to infinity. What is impossible costs nothing where it does not happen.
Array weighted_log_loss(const Array& weight, const Array& loss) {
  return weight * where(logical_and(equal(weight, 0), equal(loss, INFINITY)), 0, loss);
}

/// A scale or an offset, ready to broadcast to `x`.
Array aligned_with_axes(std::string_view what, const Array& given, const Array& x, const Axes& axes) {
  detail::require_real("layer_norm", given.dtype());
  const Shape extents = picked(x.shape(), axes);
  Shape shape(x.ndim(), 1);
  for (const int axis : axes) shape[axis] = x.shape()[axis];
  if (given.shape() == extents) return reshape(given, shape);
  if (broadcast_shapes(given.shape(), x.shape()) == x.shape()) return given;
  throw ValueError(text("layer_norm: the ", what, " has shape ", given.shape(), ". It must have shape ",
                        extents, ", or broadcast to the input's ", x.shape(), "."));
}

}  // namespace

Array relu6(const Array& x) { return where(greater_equal(x, 6), 6, relu(x)); }

Array leaky_relu(const Array& x, double negative_slope) {
  return where(greater_equal(x, 0), x, x * negative_slope);
}

Array elu(const Array& x, double alpha) {
  // The inner `where` keeps an overflow on the unused side out of the gradient.
  const Array is_positive = greater(x, 0);
  return where(is_positive, x, alpha * expm1(where(is_positive, 0, x)));
}

Array celu(const Array& x, double alpha) { return alpha * elu(x / alpha); }

Array selu(const Array& x) { return 1.0507009873554805 * elu(x, 1.6732632423543772); }

namespace {

/// For x times a gate that is shut long before, so that minus infinity gives zero.
Array held_above_minus_infinity(const Array& x) {
  constexpr double kShut = -1e4;
  return where(less(x, kShut), kShut, x);
}

}  // namespace

Array gelu(const Array& x, bool approximate) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (!approximate) return x * (0.5 * (1 + erf(x * (1 / std::numbers::sqrt2))));
  // (1 + tanh(z)) / 2 is sigmoid(2 z), which does not cancel for negative z.
  const Array inner = clip(x, -16.0, 16.0);  // whose cube cannot overflow
  return held_above_minus_infinity(x) *
         sigmoid(2 * kSqrtTwoOverPi * (inner + 0.044715 * (square(inner) * inner)));
}

Array silu(const Array& x) { return held_above_minus_infinity(x) * sigmoid(x); }

Array softsign(const Array& x) {
  const Array is_infinite = isinf(x);
  const Array finite = where(is_infinite, sign(x), as_float("softsign", x));
  return finite / where(is_infinite, 1, 1 + abs(finite));
}

Array log_sigmoid(const Array& x) { return -softplus(-as_float("log_sigmoid", x)); }

Array hard_sigmoid(const Array& x) { return relu6(x + 3.0) / 6; }

Array hard_silu(const Array& x) { return held_above_minus_infinity(x) * hard_sigmoid(x); }

Array softmax(const Array& x, int axis) {
  return moveaxis(apply([](Value v) { return ir::softmax(v); }, classes_last("softmax", x, axis)), {-1},
                  {axis});
}

Array log_softmax(const Array& x, int axis) {
  return moveaxis(apply([](Value v) { return ir::log_softmax(v); }, classes_last("log_softmax", x, axis)),
                  {-1}, {axis});
}

Array one_hot(const Array& labels, std::int64_t classes, int axis, DType dtype) {
  detail::require_indexable("one_hot", classes);
  axis = detail::checked_axis("one_hot", axis, labels.ndim() + 1);
  const Array known =
      labels.dtype() == DType::Int32 ? labels : detail::choices_or_none(labels, classes, "one_hot: label");
  return moveaxis(apply([=](Value v) { return ir::cast(ir::one_hot_mask(v, classes), dtype); }, known), {-1},
                  {axis});
}

Array sparse_cross_entropy(const Array& logits, const Array& labels, int axis) {
  constexpr std::string_view kOp = "sparse_cross_entropy";
  const Array rows = classes_last(kOp, logits, axis);
  const std::int64_t classes = rows.shape().back();
  if (const Shape expected = without_axis(rows.shape(), rows.ndim() - 1); labels.shape() != expected) {
    throw ValueError(text(kOp, ": predictions of shape ", logits.shape(), " need labels of shape ", expected,
                          ", but they have shape ", labels.shape(),
                          ". For one-hot labels, use categorical cross-entropy."));
  }
  if (classes == 0)
    throw ValueError(text(kOp, ": predictions of shape ", logits.shape(), " have no classes"));
  return apply(ir::sparse_cross_entropy, rows,
               detail::checked_choices(labels, classes, text(kOp, ": label"),
                                       "Correct the data, or give the last layer more units. To leave such "
                                       "labels out, give the Keras loss or metric an ignore_class."));
}

Array cross_entropy(const Array& logits, const Array& targets, int axis) {
  require_same_shape("cross_entropy", logits, targets,
                     "For integer labels, use sparse categorical cross-entropy.");
  return sum(weighted_log_loss(targets, -log_softmax(logits, axis)), Axes{axis});
}

Array binary_cross_entropy(const Array& logits, const Array& targets) {
  require_same_shape("binary_cross_entropy", logits, targets,
                     "Give the last layer one unit for each target.");
  // softplus(x) - x t is shorter, but cancels to nothing for a confident, correct prediction.
  const Array x = as_float("binary_cross_entropy", logits);
  const Array t = astype(targets, x.dtype());
  return weighted_log_loss(t, softplus(-x)) + weighted_log_loss(1 - t, softplus(x));
}

Array layer_norm(const Array& x, const LayerNormOptions& options) {
  const DeviceScope scope = detail::beside(x);
  Axes axes = detail::checked_axes("layer_norm", options.axes, x.ndim());
  std::ranges::sort(axes);
  Arrays inputs{as_float("layer_norm", x)};
  const DType dtype = inputs[0].dtype();
  const DType wide = compute_dtype(dtype);
  inputs.push_back(options.scale ? astype(aligned_with_axes("scale", *options.scale, x, axes), wide)
                                 : ones({}, wide));
  if (options.offset) inputs.push_back(astype(aligned_with_axes("offset", *options.offset, x, axes), wide));
  const auto build = [&](ir::Graph&, const ir::Values& values) {
    const ir::Attributes attributes{ir::attr::axes(axes), {"epsilon", options.epsilon}};
    return ir::Values{ir::cast(ir::add_composite(ir::Op::LayerNorm, values, attributes)[0], dtype)};
  };
  return detail::apply_graph(build, inputs)[0];
}

Array sparsemax(const Array& x, int axis) {
  const DeviceScope scope = detail::beside(x);
  const Array rows = classes_last("sparsemax", x, axis);
  // Of the thresholds that make the k largest sum to 1, the highest is the one that leaves just those.
  const Array counts = detail::count_along(0, 1, rows.shape().back(), rows.dtype()) + 1;
  const Array threshold = max((cumsum(-sort(-rows), -1) - 1) / counts, Axes{-1}, true);
  return moveaxis(relu(rows - threshold), {-1}, {axis});
}

}  // namespace stoker
