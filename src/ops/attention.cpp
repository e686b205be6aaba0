#include <cmath>

#include "graph/composite.h"
#include "graph/composites/attention.h"
#include "graph/convert.h"
#include "ops/arguments.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/nn.h"
#include "stoker/random.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

void require_matching_heads(const Array& query, const Array& key, const Array& value) {
  const Shape& q = query.shape();
  const Shape& k = key.shape();
  const bool matches = q.size() == 4 && k.size() == 4 && value.ndim() == 4 && q[0] == k[0] && q[3] == k[3] &&
                       k[2] > 0 && q[2] % k[2] == 0 && with_extent(value.shape(), 3, k[3]) == k;
  if (!matches) {
    throw ValueError(text("attention: the query ", q, ", key ", k, " and value ", value.shape(),
                          " must be 4D arrays of [batch, tokens, heads, width], where the key has the "
                          "query's batch and width and the value's tokens and heads."));
  }
}

Array aligned_with_scores(std::string_view what, const Array& x, const Shape& scores) {
  if (broadcast_shapes(x.shape(), scores) != scores)
    throw ValueError(text("attention: a ", what, " of shape ", x.shape(),
                          " does not broadcast to [batch, heads, queries, keys] = ", scores));
  return reshape(x, joined(Shape(4 - x.ndim(), 1), x.shape()));
}

/// For each row of the batch: the keys of random::dropout, and the counter of its first weight.
Array dropout_seeds(const AttentionOptions& options, const Shape& scores) {
  const bool is_a_rate = options.dropout > 0 && options.dropout < 1;
  if (!is_a_rate || !options.dropout_key)
    throw ValueError(
        text("attention: dropout is ", options.dropout, ". It must lie in [0, 1), and needs a key."));
  return detail::apply(
      [&](ir::Value keys) {
        // Their product may wrap around, which an export could not follow in a constant.
        ir::Value first = ir::iota(*keys.graph, {DType::UInt32, {scores[0], 1}});
        for (const std::int64_t extent : without_axis(scores, 0)) first = first * static_cast<double>(extent);
        return ir::concatenate({ir::broadcast(keys, {scores[0], 2}), first}, 1);
      },
      random::bits(*options.dropout_key, {2}));
}

}  // namespace

Array attention(const Array& query, const Array& key, const Array& value, const AttentionOptions& options) {
  require_matching_heads(query, key, value);
  const DeviceScope scope = detail::beside(query);
  const DType dtype = detail::inexact_dtype(promote_types(result_type(query, key), value.dtype()));
  detail::require_real("attention", dtype);
  const Shape result = with_extent(query.shape(), 3, value.shape()[3]);
  if (query.size() == 0 || value.size() == 0) return zeros(result, dtype);

  const DType wide = compute_dtype(dtype);
  Arrays inputs{astype(query, dtype), astype(key, dtype), astype(value, dtype)};
  const Shape scores{result[0], result[2], result[1], key.shape()[1]};
  if (options.dropout != 0) inputs.push_back(dropout_seeds(options, scores));
  if (options.bias || options.mask) {
    const Array bias =
        options.bias ? aligned_with_scores("bias", astype(*options.bias, wide), scores) : zeros({}, wide);
    inputs.push_back(options.mask ? where(aligned_with_scores("mask", *options.mask, scores), bias, -INFINITY)
                                  : bias);
  }
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.shape()[3])));
  const auto build = [&](ir::Graph&, const ir::Values& values) {
    return ir::add_composite(
        ir::Op::Attention, values,
        {ir::attr::scale(scale), ir::attr::causal(options.is_causal), ir::attr::dropout(options.dropout)});
  };
  return astype(detail::apply_graph(build, inputs)[0], dtype);
}

}  // namespace stoker
