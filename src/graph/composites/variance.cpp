// Variance (x) {axes}: the mean square of x less its mean, over the ascending `axes`. They stay, with
// extent 1.
#include "graph/composites/variance.h"

#include "graph/composite.h"
#include "graph/convert.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

double count_over(Value x, const Axes& axes) {
  return static_cast<double>(element_count(picked(x.shape(), axes)));
}

Specs infer_variance(const Node& node, const Specs& inputs) {
  Shape shape = inputs.at(0).shape;
  for (const int axis : node.get(attr::axes)) shape.at(axis) = 1;
  return {{compute_dtype(inputs[0].dtype), shape}};
}

Values decompose_variance(const Node& node, const Values& inputs) {
  const Axes& axes = node.get(attr::axes);
  return {mean(square(inputs[0] - mean(inputs[0], axes)), axes)};
}

/// The deviations sum to zero, so nothing flows through the mean. That saves a pass over x, and a sum.
Values variance_gradient(Value y, const Values& result_gradients, const std::vector<bool>& /*wanted*/) {
  const Axes& axes = y.node().get(attr::axes);
  const Value x = widened(y.input(0));
  return {(x - mean(x, axes)) * (result_gradients[0] * (2 / count_over(x, axes)))};
}

}  // namespace

const Composite kVariance{
    .infer = infer_variance, .decompose = decompose_variance, .gradient = variance_gradient};

Value mean(Value x, const Axes& axes) { return reduce(x, axes, Combine::Sum) / count_over(x, axes); }

Value variance(Value x, const Axes& axes) { return add_composite(Op::Variance, {x}, {attr::axes(axes)})[0]; }

}  // namespace stoker::ir
