#include "compile/split.h"

#include <algorithm>

#include "graph/composite.h"
#include "graph/shapes.h"
#include "graph/value.h"

namespace stoker::compiler {
namespace {

using ir::kSummed;
using ir::kWhole;
using ir::Op;
using Rule = std::optional<SplitRule>;

class Rules {
 public:
  Rules(const ir::Graph& graph, const ir::Node& node, const Splits& given, const Share& share)
      : graph_(graph),
        node_(node),
        given_(given),
        share_(share),
        leader_(std::ranges::find_if(given, [](const auto& s) { return s.has_value(); }) - given.begin()),
        split_(*given[leader_]) {}

  Rule find() const {
    if (ir::is_composite(node_.op))
      return ir::definition_of(node_.op).shard(node_, graph_.input_specs(node_), {leader_, split_});
    if (ir::is_elementwise(node_.op) || node_.op == Op::Broadcast) {
      const Split result = split_.on(split_.axis + rank_of(node_.spec.shape) - rank_of(shape(leader_)));
      SplitRule rule{.results = {result}};
      for (std::size_t i = 0; i < given_.size(); ++i)
        rule.inputs.push_back(of_operand(result, node_.spec.shape, shape(i)));
      return rule;
    }
    switch (node_.op) {
      case Op::Reshape: return giving(reshaped(split_, shape(0), node_.spec.shape));
      case Op::Transpose: {
        const Axes& order = node_.get(ir::attr::permutation);
        return giving(split_.on(static_cast<int>(std::ranges::find(order, split_.axis) - order.begin())));
      }
      case Op::Window:
        return provided(!is_along(), giving(split_.on(split_.axis + (split_.axis > node_.axis() ? 1 : 0))));
      case Op::Slice: return slice();
      case Op::Concatenate: return concatenate();
      case Op::Pad: return pad();
      case Op::Bitcast: return provided(keeps_leading_axes(), alike());
      case Op::Reduce: return is_along() ? provided(node_.combine() == ir::Combine::Sum, summed()) : alike();
      case Op::ArgReduce:
      case Op::Cumulate:
      case Op::ArgSort: return provided(!is_along(), alike());
      case Op::Fold:
      case Op::ArgFold:
        return std::ranges::count(node_.get(ir::attr::axes), split_.axis) == 0
                   ? alike()
                   : provided(node_.combine() == ir::Combine::Sum, summed());
      case Op::Matmul: return provided(shape(0).size() == shape(1).size(), matmul());
      case Op::Gather:
        return split_.axis != 1
                   ? alike()
                   : provided(given_[1] && given_[1]->axis == 1, SplitRule{{kWhole, given_[1]}, {given_[1]}});
      case Op::Scatter: return scatter();
      default: return std::nullopt;
    }
  }

 private:
  const Shape& shape(std::size_t input) const { return graph_[node_.inputs[input]].spec.shape; }
  bool is_along() const { return split_.axis == node_.axis(); }
  static Rule provided(bool holds, Rule rule) { return holds ? std::move(rule) : std::nullopt; }

  Rule giving(std::optional<Split> result) const {
    return provided(result.has_value(), SplitRule{{split_}, {result}});
  }

  /// Every input that has the axis is split on it, and so is the result.
  SplitRule alike() const {
    return {ir::split_alike(graph_.input_specs(node_), {leader_, split_}), {split_}};
  }

  SplitRule summed() const { return {alike().inputs, {kSummed}}; }

  bool keeps_leading_axes() const {
    return split_.axis < rank_of(node_.spec.shape) &&
           std::equal(shape(0).begin(), shape(0).begin() + split_.axis + 1, node_.spec.shape.begin());
  }

  // An axis may hold several batches end to end, as a GAN's real and made samples are.
  bool is_whole_batches(std::int64_t extent) const { return extent % (share_.rows * split_.after) == 0; }
  Split over(std::int64_t extent) const {
    return {split_.axis, extent / (share_.rows * split_.after), split_.after};
  }

  Rule slice() const {
    if (!is_along()) return alike();
    const std::int64_t extent = node_.spec.shape[split_.axis];
    const std::int64_t start = node_.get(ir::attr::start);
    return provided(
        node_.get(ir::attr::step) == 1 && is_whole_batches(start) && is_whole_batches(extent),
        SplitRule{
            {split_}, {over(extent)}, node_.attributes.with(ir::attr::start(share_.own_extent(start)))});
  }

  Rule concatenate() const {
    if (!is_along()) return alike();
    SplitRule rule{.results = {over(node_.spec.shape[split_.axis])}};
    for (std::size_t i = 0; i < given_.size(); ++i) {
      if (shape(i)[split_.axis] == 0 || !is_whole_batches(shape(i)[split_.axis])) return std::nullopt;
      rule.inputs.emplace_back(over(shape(i)[split_.axis]));
    }
    return rule;
  }

  Rule pad() const {
    const Shape& before = node_.get(ir::attr::before);
    const std::int64_t start = before[split_.axis];
    const std::int64_t extent = node_.spec.shape[split_.axis];
    const Shape own = with_extent(before, split_.axis, share_.own_extent(start));
    return provided(
        node_.get(ir::attr::steps)[split_.axis] == 1 && is_whole_batches(start) && is_whole_batches(extent),
        SplitRule{{split_, kWhole}, {over(extent)}, node_.attributes.with(ir::attr::before(own))});
  }

  Rule matmul() const {
    const int last = rank_of(node_.spec.shape) - 1;
    if (split_.axis < last - 1) return alike();
    if (split_.axis == (leader_ == 0 ? last : last - 1))
      return SplitRule{{split_.on(last), split_.on(last - 1)}, {kSummed}};
    return SplitRule{leader_ == 0 ? Splits{split_, kWhole} : Splits{kWhole, split_}, {split_}};
  }

  Rule scatter() const {
    if (split_.axis != 1) return alike();
    // An embedding's gradient. The updates are gathered instead where they are smaller than the table.
    const ir::Value base{const_cast<ir::Graph*>(&graph_), node_.inputs[0]};
    return provided(leader_ > 0 && node_.combine() == ir::Combine::Sum && ir::uniform_value(base) == 0 &&
                        base.size() <= element_count(shape(2)),
                    SplitRule{{kWhole, split_, split_}, {kSummed}});
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  const Splits& given_;
  Share share_;
  std::size_t leader_;  // the first input that is split
  Split split_;
};

}  // namespace

std::optional<Split> reshaped(const Split& split, const Shape& from, const Shape& to) {
  const AxisSplit old = split_at(from, split.axis);
  for (int axis = 0; axis < rank_of(to); ++axis) {
    const AxisSplit now = split_at(to, axis);
    if (old.outer * split.before % now.outer == 0 && old.inner * split.after % now.inner == 0)
      return Split{axis, old.outer * split.before / now.outer, old.inner * split.after / now.inner};
  }
  return std::nullopt;
}

std::optional<Split> of_operand(const Split& split, const Shape& result, const Shape& operand) {
  const int axis = split.axis - (rank_of(result) - rank_of(operand));
  return axis >= 0 && operand[axis] == result[split.axis] ? std::optional(split.on(axis)) : std::nullopt;
}

std::optional<SplitRule> rule_for(const ir::Graph& graph, const ir::Node& node, const Splits& given,
                                  const Share& share) {
  const auto is_empty = [&](ir::NodeId id) { return graph[id].spec.size() == 0; };
  if (node.spec.size() == 0 || std::ranges::any_of(node.inputs, is_empty)) return std::nullopt;
  return Rules(graph, node, given, share).find();
}

}  // namespace stoker::compiler
