// LayerNorm (x, scale, [offset]) {axes, epsilon}: x with a mean of 0 and a variance of 1 over the ascending
// `axes`, times the scale, plus the offset. Both broadcast to x.
#include "graph/composite.h"
#include "graph/convert.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

constexpr Key<double> kEpsilon{"epsilon"};

Value mean_over(Value x, const Axes& axes) {
  return reduce(x, axes, Combine::Sum) / static_cast<double>(element_count(picked(x.shape(), axes)));
}

Value variance_over(Value x, const Axes& axes) { return mean_over(square(x - mean_over(x, axes)), axes); }

Specs infer_layer_norm(const Node& /*node*/, const Specs& inputs) {
  return {{compute_dtype(inputs.at(0).dtype), inputs[0].shape}};
}

Values decompose_layer_norm(const Node& node, const Values& inputs) {
  const Value x = inputs[0];
  const Value mean = mean_over(x, node.get(attr::axes));
  const Value gain = rsqrt(variance_over(x, node.get(attr::axes)) + node.get(kEpsilon)) * inputs[1];
  // Centred first: x * gain - mean * gain cancels badly where the mean is large.
  const Value scaled = (x - mean) * gain;
  return {inputs.size() > 2 ? scaled + inputs[2] : scaled};
}

}  // namespace

const Composite kLayerNorm{.infer = infer_layer_norm, .decompose = decompose_layer_norm};

}  // namespace stoker::ir
