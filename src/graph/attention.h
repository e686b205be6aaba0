// Softmax attention over arrays of [batch, tokens, heads, width]. The query comes already scaled.
//
// The bias has the axes [batch, heads, queries, keys], any of which may have extent 1. A bias of minus
// infinity hides a key, as coming after the query does in causal attention. A query that sees no key
// weighs them all equally, as on JAX, and passes no gradient to the queries or keys.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

/// The score of a hidden key. It is finite, so that a row of them has a softmax.
inline constexpr float kHiddenScore = -2e38F;

/// The extents of an Attention or an AttentionGradient, from its inputs.
struct AttentionLayout {
  std::int64_t batch, heads, queries, keys, width, value_width;
  bool is_causal, has_bias;
  Strides bias_strides;

  AttentionLayout(const Node& node, const Shape& query, const Shape& value, const Shape& last_input);

  /// Where the gradients of the key and the value start in an AttentionGradient.
  std::int64_t key_gradient_start() const { return batch * queries * heads * width; }
  std::int64_t value_gradient_start() const { return batch * (queries + keys) * heads * width; }
  /// Whether the keys after a query can be left out: with a bias, they may be all that it has.
  bool skips_later_keys() const { return is_causal && !has_bias; }
};

/// The gradient of the query, key or value of the Attention `y`.
Value attention_gradient(Value y, Value g, std::size_t index);

Value decompose_attention(const Node& node, const Values& inputs);

}  // namespace stoker::ir
