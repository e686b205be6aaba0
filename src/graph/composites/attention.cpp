#include "graph/composites/attention.h"

#include <algorithm>
#include <cmath>

#include "graph/composite.h"
#include "graph/composites/softmax.h"
#include "graph/convert.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

/// Its own inverse.
Value swap_tokens_and_heads(Value x) { return transpose(x, {0, 2, 1, 3}); }

Specs infer_attention(const Node& node, const Specs& inputs) {
  const DType dtype = compute_dtype(inputs.at(2).dtype);
  if (node.op == Op::Attention) return {{dtype, with_extent(inputs[0].shape, 3, inputs[2].shape.at(3))}};
  return {{dtype, inputs[0].shape}, {dtype, inputs[1].shape}, {dtype, inputs[2].shape}};
}

/// Scales the query first, and gives each of its heads a key head of its own.
Values as_plain_attention(const Node& node, const AttentionDims& dims, const Values& inputs) {
  const auto in_groups = [&](Value x, std::int64_t group) {
    return Shape{dims.batch, dims.keys, dims.key_heads, group, x.shape().back()};
  };
  const std::int64_t group = dims.heads / dims.key_heads;
  Values operands = inputs;
  operands[0] = inputs[0] * dims.scale;
  for (const int i : {1, 2}) {
    const Value x = inputs[i];
    if (group == 1) break;
    operands[i] = reshape(broadcast(reshape(x, in_groups(x, 1)), in_groups(x, group)),
                          with_extent(x.shape(), 2, dims.heads));
  }
  Values results = add_composite(node.op, operands, node.attributes.with(attr::scale(1)));
  if (node.op == Op::Attention) return results;

  results[0] = results[0] * dims.scale;
  for (const int i : {1, 2}) {
    const Value g = results[i];
    if (group == 1) break;
    results[i] = reshape(reduce(reshape(g, in_groups(g, group)), {3}, Combine::Sum), inputs[i].shape());
  }
  return results;
}

Values decompose_attention(const Node& node, const Values& inputs) {
  const AttentionDims dims(node, specs_of(inputs));
  if (!dims.is_plain()) return as_plain_attention(node, dims, inputs);
  Graph& graph = *inputs[0].graph;
  const Value query = swap_tokens_and_heads(inputs[0]);
  const Value key = swap_tokens_and_heads(inputs[1]);
  const Value value = swap_tokens_and_heads(inputs[2]);

  Value scores = matmul(query, transpose_matrices(key));
  Value is_hidden = constant(graph, DType::Bool, 0);
  if (dims.is_causal)
    is_hidden =
        greater(iota(graph, {DType::Int32, {dims.keys}}), iota(graph, {DType::Int32, {dims.queries, 1}}));
  if (dims.has_bias) {
    scores = scores + inputs.back();
    is_hidden = bitwise_or(is_hidden, equal(inputs.back(), -INFINITY));
  }
  const Value weights = softmax(select(is_hidden, kHiddenScore, scores));
  const auto dropped = [&](Value x) {
    if (dims.dropout == 0) return x;
    const Value seeds = inputs[dims.place_of_seeds(inputs.size())];
    const auto seed = [&](int i) { return reshape(slice(seeds, 1, i, 1), {dims.batch, 1, 1, 1}); };
    const Value counters = seed(2) + iota(graph, {DType::UInt32, without_axis(x.shape(), 0)});
    return select(less(uniform(seed(0), seed(1), counters), 1 - dims.dropout), x * (1 / (1 - dims.dropout)),
                  0);
  };
  if (node.op == Op::Attention) return {swap_tokens_and_heads(matmul(dropped(weights), value))};

  const Value g = swap_tokens_and_heads(inputs[4]);
  const Value of_weights = dropped(matmul(g, transpose_matrices(value)));
  const Value of_scores =
      select(is_hidden, 0, weights * (of_weights - reduce(weights * of_weights, {3}, Combine::Sum)));
  return {swap_tokens_and_heads(matmul(of_scores, key)),
          swap_tokens_and_heads(matmul(transpose_matrices(of_scores), query)),
          swap_tokens_and_heads(matmul(transpose_matrices(dropped(weights)), g))};
}

/// The bias is left to the decomposition.
Values attention_gradient(Value y, const Values& result_gradients, const std::vector<bool>& /*wanted*/) {
  Values inputs = inputs_of(y);
  inputs.insert(inputs.begin() + 3, {y, result_gradients[0]});
  return add_composite(Op::AttentionGradient, inputs, y.node().attributes);
}

double attention_flops(const Node& node, const Specs& inputs) {
  const AttentionDims dims(node, inputs);
  const std::int64_t depth =
      node.op == Op::Attention ? dims.width + dims.value_width : 3 * dims.width + 2 * dims.value_width;
  // A causal kernel never visits the keys that come after a query.
  const std::int64_t triangle = dims.skips_later_keys() ? std::min(dims.queries, dims.keys) : 0;
  const std::int64_t pairs = triangle * (triangle + 1) / 2 + (dims.queries - triangle) * dims.keys;
  return 2 * static_cast<double>(dims.batch * dims.heads * depth) * static_cast<double>(pairs);
}

Values batch_attention(const Node& node, const MappedValues& inputs, std::int64_t count) {
  return as_longer_batch(node, merged_batches(inputs, count, node.result_specs()[0].shape[0]), count);
}

std::optional<SplitRule> shard_attention(const Node& node, const Specs& inputs, const SplitInput& first) {
  if (first.split.axis != 0) return std::nullopt;
  return SplitRule{split_alike(inputs, first), Splits(node.result_specs().size(), first.split)};
}

}  // namespace

const Composite kAttention{.infer = infer_attention,
                           .decompose = decompose_attention,
                           .gradient = attention_gradient,
                           .flops = attention_flops,
                           .batch = batch_attention,
                           .shard = shard_attention};

const Composite kAttentionGradient{.infer = infer_attention,
                                   .decompose = decompose_attention,
                                   .flops = attention_flops,
                                   .batch = batch_attention,
                                   .shard = shard_attention};

AttentionDims::AttentionDims(const Node& node, const Specs& inputs)
    : batch(inputs[0].shape[0]),
      heads(inputs[0].shape[2]),
      key_heads(inputs[2].shape[2]),
      queries(inputs[0].shape[1]),
      keys(inputs[2].shape[1]),
      width(inputs[0].shape[3]),
      value_width(inputs[2].shape[3]),
      scale(node.get(attr::scale)),
      dropout(node.attributes.contains(attr::dropout) ? node.get(attr::dropout) : 0),
      is_causal(node.get(attr::causal)),
      has_bias(inputs.size() % 2 == (dropout > 0 ? 1 : 0)) {
  const Shape& bias = inputs.back().shape;
  if (has_bias) bias_strides = broadcast_strides(bias, row_major_strides(bias), bias);
}

}  // namespace stoker::ir
