#include "graph/composites.h"

#include "graph/attention.h"
#include "graph/convert.h"
#include "graph/convolution.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

Value over_last_axis(Op op, Value x) { return cast(unary(op, cast(x, compute_dtype(x.dtype()))), x.dtype()); }

}  // namespace

Value softmax(Value x) { return over_last_axis(Op::Softmax, x); }

Value log_softmax(Value x) { return over_last_axis(Op::LogSoftmax, x); }

Value sparse_cross_entropy(Value logits, Value labels) {
  const Value wide = cast(logits, compute_dtype(logits.dtype()));
  return cast(add_node(Op::SparseCrossEntropy, {wide.dtype(), labels.shape()}, {wide, labels}),
              logits.dtype());
}

Value one_hot_mask(Value labels, std::int64_t classes) {
  return equal(reshape(labels, with_new_axis(labels.shape(), labels.rank())),
               iota(*labels.graph, {DType::Int32, {classes}}));
}

Value decompose(const Node& composite, const Values& inputs) {
  const Op op = composite.op;
  if (op <= Op::ConvKernelGradient) return decompose_convolution(composite, inputs);
  if (op <= Op::AttentionGradient) return decompose_attention(composite, inputs);

  const Value x = inputs[0];
  const Axes last{x.rank() - 1};
  const Value shifted = x - reduce(x, last, Combine::Max);
  const Value powers = exp(shifted);
  const Value total = reduce(powers, last, Combine::Sum);
  if (op == Op::Softmax) return powers / total;
  if (op == Op::LogSoftmax) return shifted - log(total);

  const Value labels = inputs[1];
  const std::int64_t rows = labels.size();
  const Value picked = gather(reshape(shifted, {rows, x.shape().back(), 1}), reshape(labels, {rows, 1, 1}));
  return reshape(log(total), labels.shape()) - reshape(picked, labels.shape());
}

}  // namespace stoker::ir
