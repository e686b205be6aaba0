// Softmax attention over arrays of [batch, tokens, heads, width]. Groups of query heads may share a key head.
//
// Attention          (query, key, value, [seeds], [bias]) {scale, causal, [dropout]}
// AttentionGradient  (query, key, value, result, g, [seeds], [bias]) {the same} gives the gradients of the
//                    first three
//
// Dropout needs seeds of [batch, 3]: the two keys of a Uniform, and its counter for the row's first weight.
//
// The bias has the axes [batch, heads, queries, keys], any of which may have extent 1. A bias of minus
// infinity hides a key, as coming after the query does in causal attention. A query that sees no key
// weighs them all equally, as on JAX, and passes no gradient to the queries or keys.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

namespace attr {
inline constexpr Key<double> scale{"scale"}, dropout{"dropout"};
inline constexpr Key<bool> causal{"causal"};
}  // namespace attr

/// The score of a hidden key. It is finite, so that a row of them has a softmax.
inline constexpr float kHiddenScore = -2e38F;

/// The extents and options of an Attention or an AttentionGradient.
struct AttentionDims {
  std::int64_t batch, heads, key_heads, queries, keys, width, value_width;
  double scale, dropout;
  bool is_causal, has_bias;
  Strides bias_strides;

  AttentionDims(const Node& node, const Specs& inputs);

  /// Among `count` inputs.
  std::size_t place_of_seeds(std::size_t count) const { return count - (has_bias ? 2 : 1); }
  /// Any other attention decomposes into a plain one, so a kernel needs no more.
  bool is_plain() const { return scale == 1 && key_heads == heads; }
  /// Whether the keys after a query can be left out: with a bias, they may be all that it has.
  bool skips_later_keys() const { return is_causal && !has_bias; }
};

}  // namespace stoker::ir
