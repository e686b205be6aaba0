#include "compile/pools.h"

#include <algorithm>
#include <map>

#include "compile/rewrite.h"
#include "compile/simplify.h"
#include "graph/shapes.h"

namespace stoker::compiler {
namespace {

using ir::Node;
using ir::Op;
using ir::Value;
using ir::Values;

constexpr std::int64_t kMostTaps = 9;

bool is_small_max_pool(const Node& node, const Shape& windows) {
  if ((node.op != Op::Fold && node.op != Op::ArgFold) || node.combine() != ir::Combine::Max ||
      node.spec.size() == 0)
    return false;
  const std::int64_t taps = element_count(picked(windows, node.get(ir::attr::axes)));
  return taps > 1 && taps <= kMostTaps;
}

/// In row-major order.
Values taps_of(Value windows, const Axes& axes) {
  Values taps{windows};
  for (const int axis : axes) {
    for (const Value part : std::exchange(taps, {})) {
      for (std::int64_t i = 0; i < windows.shape()[axis]; ++i) taps.push_back(ir::slice(part, axis, i, 1));
    }
  }
  return taps;
}

/// What `x` only gives another shape to. Windows that leave nothing out and do not overlap are a reshape.
Value under_reshapes(Value x) {
  const auto is_tiling = [](Value windows) {
    const Node& node = windows.node();
    return node.op == Op::Window && windows.size() == windows.input(0).size() &&
           node.get(ir::attr::dilation) == 1 &&
           node.get(ir::attr::stride) == windows.shape()[node.axis() + 1];
  };
  while (x.node().op == Op::Reshape || is_tiling(x)) x = x.input(0);
  return x;
}

/// select(condition, x, 0)
bool is_masking(const Node& node, const Values& inputs, Op condition) {
  return node.op == Op::Select && inputs[0].node().op == condition && ir::uniform_value(inputs[2]) == 0;
}

class PoolWriter {
 public:
  Value replace(const Node& node, const Values& inputs) {
    if (node.op == Op::Fold && is_small_max_pool(node, inputs[0].shape()))
      return pool_of(node, inputs[0]).most;
    if (node.op == Op::Equal) return is_winner(inputs[0], inputs[1]);
    return is_masking(node, inputs, Op::Greater) ? rectified(inputs[0], inputs[1]) : Value{};
  }

 private:
  struct Pool {
    Value windows;
    Value most, winner, positive_winner;  // the latter is -1 where the maximum is not above 0
  };

  /// Of equal maxima the first wins, and so does the first NaN.
  const Pool& pool_of(const Node& fold, Value windows) {
    const Axes& axes = fold.get(ir::attr::axes);
    Pool& pool = pools_[{windows.id, axes}];
    if (pool.most) return pool;
    const Values taps = taps_of(windows, axes);
    Value most = taps[0];
    for (const Value tap : std::span(taps).subspan(1)) most = ir::maximum(most, tap);
    const auto place = [&](std::int64_t i) {
      return ir::constant(*windows.graph, DType::Int8, static_cast<double>(i));
    };
    Value winner = place(std::ssize(taps) - 1);
    for (std::int64_t i = std::ssize(taps) - 2; i >= 0; --i)
      winner = ir::select(ir::bitwise_or(ir::equal(taps[i], most), ir::not_equal(taps[i], taps[i])), place(i),
                          winner);
    return pool = {windows, most, winner, ir::select(ir::greater(most, 0), winner, place(-1))};
  }

  Value is_winner(Value choice, Value places) {
    if (choice.node().op != Op::ArgFold || !is_small_max_pool(choice.node(), choice.input(0).shape()) ||
        places.node().op != Op::Iota || places.size() > kMostTaps)
      return {};
    const Pool& pool = pool_of(choice.node(), choice.input(0));
    const Value matches = ir::equal(pool.winner, ir::cast(places, DType::Int8));
    matches_[matches.id] = &pool;
    return matches;
  }

  /// A ReLU before the pool passes the gradient only where its result is positive. That matters only at the
  /// winner, which is the maximum, so the pool's input need not be read again, or kept.
  Value rectified(Value is_positive, Value gradient) const {
    const Value spread = under_reshapes(gradient);
    if (!is_masking(spread.node(), ir::inputs_of(spread), Op::Equal)) return {};
    const auto found = matches_.find(spread.input(0).id);
    if (found == matches_.end()) return {};
    const Pool& pool = *found->second;
    if (ir::uniform_value(is_positive.input(1)) != 0 || is_positive.shape() != gradient.shape() ||
        spread.shape() != pool.windows.shape() || spread.size() != is_positive.input(0).size() ||
        under_reshapes(is_positive.input(0)).id != under_reshapes(pool.windows).id)
      return {};
    const Value matches = ir::equal(pool.positive_winner, spread.input(0).input(1));
    return ir::reshape(ir::select(matches, spread.input(1), 0), gradient.shape());
  }

  std::map<std::pair<ir::NodeId, Axes>, Pool> pools_;  // by their windows
  std::map<ir::NodeId, const Pool*> matches_;          // by the comparison of their winner with each place
};

}  // namespace

ir::Graph unroll_max_pools(ir::Graph graph) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) {
        return !node.inputs.empty() && is_small_max_pool(node, graph[node.inputs[0]].spec.shape);
      }))
    return graph;
  PoolWriter writer;
  // The gradient must first be seen to have the same windows.
  return rewrite(simplify(std::move(graph), true, true),
                 [&](const Node& node, const Values& inputs) { return writer.replace(node, inputs); });
}

}  // namespace stoker::compiler
