#include "graph/attention.h"

#include <cmath>

#include "graph/composites.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

/// Its own inverse.
Value swap_tokens_and_heads(Value x) { return transpose(x, {0, 2, 1, 3}); }

Value flat(Value x) { return reshape(swap_tokens_and_heads(x), {x.size()}); }

}  // namespace

AttentionLayout::AttentionLayout(const Node& node, const Shape& query, const Shape& value,
                                 const Shape& last_input)
    : batch(query[0]),
      heads(query[2]),
      queries(query[1]),
      keys(value[1]),
      width(query[3]),
      value_width(value[3]),
      is_causal(node.attributes[0] != 0),
      has_bias(node.inputs.size() % 2 == 0),
      bias_strides(broadcast_strides(last_input, row_major_strides(last_input), last_input)) {}

Value attention_gradient(Value y, Value g, std::size_t index) {
  Values inputs = inputs_of(y);
  inputs.insert(inputs.begin() + 3, {y, g});
  Shape starts{0};
  for (int i = 0; i < 3; ++i) starts.push_back(starts.back() + inputs[i].size());
  const Value all =
      add_node(Op::AttentionGradient, {y.dtype(), {starts.back()}}, inputs, y.node().attributes);
  return reshape(slice(all, 0, starts[index], inputs[index].size()), inputs[index].shape());
}

Value decompose_attention(const Node& node, const Values& inputs) {
  const AttentionLayout layout(node, inputs[0].shape(), inputs[2].shape(), inputs.back().shape());
  Graph& graph = *inputs[0].graph;
  const Value query = swap_tokens_and_heads(inputs[0]);
  const Value key = swap_tokens_and_heads(inputs[1]);
  const Value value = swap_tokens_and_heads(inputs[2]);

  Value scores = matmul(query, transpose_matrices(key));
  Value is_hidden = constant(graph, DType::Bool, 0);
  if (layout.is_causal)
    is_hidden =
        greater(iota(graph, {DType::Int32, {layout.keys}}), iota(graph, {DType::Int32, {layout.queries, 1}}));
  if (layout.has_bias) {
    scores = scores + inputs.back();
    is_hidden = bitwise_or(is_hidden, equal(inputs.back(), -INFINITY));
  }
  const Value weights = softmax(select(is_hidden, kHiddenScore, scores));
  if (node.op == Op::Attention) return swap_tokens_and_heads(matmul(weights, value));

  const Value g = swap_tokens_and_heads(inputs[4]);
  const Value of_weights = matmul(g, transpose_matrices(value));
  const Value of_scores =
      select(is_hidden, 0, weights * (of_weights - reduce(weights * of_weights, {3}, Combine::Sum)));
  return concatenate({flat(matmul(of_scores, key)), flat(matmul(transpose_matrices(of_scores), query)),
                      flat(matmul(transpose_matrices(weights), g))},
                     0);
}

}  // namespace stoker::ir
