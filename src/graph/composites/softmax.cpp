#include "graph/composites/softmax.h"

#include "graph/composite.h"
#include "graph/convert.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

Value over_classes(Value x, Combine combine) { return reduce(x, {x.rank() - 1}, combine); }

Specs infer_softmax(const Node& node, const Specs& inputs) {
  const Shape& logits = inputs.at(0).shape;
  return {{compute_dtype(inputs[0].dtype),
           node.op == Op::SparseCrossEntropy ? without_axis(logits, rank_of(logits) - 1) : logits}};
}

Values decompose_softmax(const Node& node, const Values& inputs) {
  const Value x = inputs[0];
  const Value shifted = x - over_classes(x, Combine::Max);
  const Value powers = exp(shifted);
  const Value total = over_classes(powers, Combine::Sum);
  if (node.op == Op::Softmax) return {powers / total};
  if (node.op == Op::LogSoftmax) return {shifted - log(total)};

  const Value labels = inputs[1];
  const std::int64_t rows = labels.size();
  const Value picked = gather(reshape(shifted, {rows, x.shape().back(), 1}), reshape(labels, {rows, 1, 1}));
  return {reshape(log(total), labels.shape()) - reshape(picked, labels.shape())};
}

Values softmax_gradient(Value y, const Values& result_gradients, const std::vector<bool>& /*wanted*/) {
  const Value g = result_gradients[0];
  if (y.node().op == Op::Softmax) return {y * (g - over_classes(g * y, Combine::Sum))};
  if (y.node().op == Op::LogSoftmax) return {g - exp(y) * over_classes(g, Combine::Sum)};

  const Value logits = y.input(0);
  const Value target = cast(one_hot_mask(y.input(1), logits.shape().back()), y.dtype());
  return {(add_composite(Op::Softmax, {logits})[0] - target) *
          reshape(g, with_new_axis(g.shape(), g.rank()))};
}

double softmax_flops(const Node& /*node*/, const Specs& inputs) {
  return 4 * static_cast<double>(inputs[0].size());
}

Values batch_softmax(const Node& node, const MappedValues& inputs, std::int64_t count) {
  return add_composite(node.op, spread(inputs, count));
}

std::optional<SplitRule> shard_softmax(const Node& /*node*/, const Specs& inputs, const SplitInput& first) {
  if (first.split.axis == rank_of(inputs[0].shape) - 1) return std::nullopt;
  return SplitRule{split_alike(inputs, first), {first.split}};
}

constexpr Composite kSoftmaxFamily{.infer = infer_softmax,
                                   .decompose = decompose_softmax,
                                   .gradient = softmax_gradient,
                                   .flops = softmax_flops,
                                   .batch = batch_softmax,
                                   .shard = shard_softmax};

}  // namespace

const Composite kSoftmax = kSoftmaxFamily;
const Composite kLogSoftmax = kSoftmaxFamily;
const Composite kSparseCrossEntropy = kSoftmaxFamily;

Value softmax(Value x) { return cast(add_composite(Op::Softmax, {x})[0], x.dtype()); }

Value log_softmax(Value x) { return cast(add_composite(Op::LogSoftmax, {x})[0], x.dtype()); }

Value sparse_cross_entropy(Value logits, Value labels) {
  return cast(add_composite(Op::SparseCrossEntropy, {logits, labels})[0], logits.dtype());
}

Value one_hot_mask(Value labels, std::int64_t classes) {
  return equal(reshape(labels, with_new_axis(labels.shape(), labels.rank())),
               iota(*labels.graph, {DType::Int32, {classes}}));
}

}  // namespace stoker::ir
