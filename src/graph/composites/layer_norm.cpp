// LayerNorm (x, scale, [offset]) {axes, epsilon}: x with a mean of 0 and a variance of 1 over the ascending
// `axes`, times the scale, plus the offset. Both broadcast to x.
#include "graph/composite.h"
#include "graph/composites/variance.h"
#include "graph/convert.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

constexpr Key<double> kEpsilon{"epsilon"};

Specs infer_layer_norm(const Node& /*node*/, const Specs& inputs) {
  return {{compute_dtype(inputs.at(0).dtype), inputs[0].shape}};
}

Values decompose_layer_norm(const Node& node, const Values& inputs) {
  const Value x = inputs[0];
  const Axes& axes = node.get(attr::axes);
  // Centred first: x * gain - mean * gain cancels badly where the mean is large.
  const Value scaled = (x - mean(x, axes)) * rsqrt(variance(x, axes) + node.get(kEpsilon)) * inputs[1];
  return {inputs.size() > 2 ? scaled + inputs[2] : scaled};
}

}  // namespace

const Composite kLayerNorm{.infer = infer_layer_norm, .decompose = decompose_layer_norm};

}  // namespace stoker::ir
