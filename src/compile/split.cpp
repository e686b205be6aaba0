#include "compile/split.h"

#include <algorithm>

#include "graph/recurrence.h"
#include "graph/shapes.h"
#include "graph/value.h"

namespace stoker::compiler {
namespace {

using ir::Op;
using Rule = std::optional<SplitRule>;

constexpr std::nullopt_t kWhole = std::nullopt;
constexpr std::nullopt_t kSummed = std::nullopt;

class Rules {
 public:
  Rules(const ir::Graph& graph, const ir::Node& node, const Splits& given, std::int64_t rows)
      : graph_(graph),
        node_(node),
        given_(given),
        rows_(rows),
        leader_(std::ranges::find_if(given, [](const auto& s) { return s.has_value(); }) - given.begin()),
        split_(*given[leader_]) {}

  Rule find() const {
    if (ir::is_elementwise(node_.op) || node_.op == Op::Broadcast) {
      const Split result = split_.on(split_.axis + rank_of(node_.spec.shape) - rank_of(shape(leader_)));
      SplitRule rule{.results = {result}};
      for (std::size_t i = 0; i < given_.size(); ++i)
        rule.inputs.push_back(of_operand(result, node_.spec.shape, shape(i)));
      return rule;
    }
    switch (node_.op) {
      case Op::Reshape: return giving(reshaped(split_, shape(0), node_.spec.shape));
      case Op::Transpose:
        return giving(split_.on(
            static_cast<int>(std::ranges::find(node_.attributes, split_.axis) - node_.attributes.begin())));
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
        return std::ranges::count(ir::folded_axes(node_), split_.axis) == 0
                   ? alike()
                   : provided(node_.combine() == ir::Combine::Sum, summed());
      case Op::Matmul: return provided(node_.attributes.empty(), matmul());
      case Op::Gather:
        return split_.axis != 1
                   ? alike()
                   : provided(given_[1] && given_[1]->axis == 1, SplitRule{{kWhole, given_[1]}, {given_[1]}});
      case Op::Scatter: return scatter();
      case Op::Conv:
      case Op::ConvInputGradient:
        return provided(leader_ == 0 && split_.axis == 0, SplitRule{{split_, kWhole}, {split_}});
      case Op::ConvKernelGradient: return provided(split_.axis == 0, summed());
      case Op::Attention:
      case Op::AttentionGradient: return attention();
      case Op::Softmax:
      case Op::LogSoftmax:
      case Op::SparseCrossEntropy: return provided(split_.axis < rank_of(shape(0)) - 1, alike());
      case Op::Recurrence:
      case Op::RecurrenceGradient: return recurrence();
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
    SplitRule rule{.results = {split_}};
    for (std::size_t i = 0; i < given_.size(); ++i) {
      const bool has_rows =
          split_.axis < rank_of(shape(i)) && shape(i)[split_.axis] == shape(leader_)[split_.axis];
      rule.inputs.push_back(has_rows ? std::optional(split_) : kWhole);
    }
    return rule;
  }

  SplitRule summed() const { return {alike().inputs, {kSummed}}; }

  bool keeps_leading_axes() const {
    return split_.axis < rank_of(node_.spec.shape) &&
           std::equal(shape(0).begin(), shape(0).begin() + split_.axis + 1, node_.spec.shape.begin());
  }

  // An axis may hold several batches end to end, as a GAN's real and made samples are.
  bool is_whole_batches(std::int64_t extent) const { return extent % (rows_ * split_.after) == 0; }
  Split over(std::int64_t extent) const {
    return {split_.axis, extent / (rows_ * split_.after), split_.after};
  }

  Rule slice() const {
    if (!is_along()) return alike();
    const std::int64_t extent = node_.spec.shape[split_.axis];
    // Its three gradients lie end to end, each with a row of its own width.
    if (graph_[node_.inputs[0]].op == Op::AttentionGradient)
      return SplitRule{{split_}, {Split{0, split_.before, extent / (split_.before * rows_)}}, {1}};
    return provided(
        node_.attributes[2] == 1 && is_whole_batches(node_.attributes[1]) && is_whole_batches(extent),
        SplitRule{{split_}, {over(extent)}, {1}});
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
    const int start = 2 * split_.axis;
    const std::int64_t extent = node_.spec.shape[split_.axis];
    return provided(node_.attributes[start + 1] == 1 && is_whole_batches(node_.attributes[start]) &&
                        is_whole_batches(extent),
                    SplitRule{{split_, kWhole}, {over(extent)}, {start}});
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

  Rule attention() const {
    if (split_.axis != 0) return std::nullopt;
    SplitRule rule = alike();
    if (node_.op == Op::AttentionGradient)
      rule.results = {Split{0, split_.before, node_.spec.size() / (split_.before * rows_)}};
    return rule;
  }

  Rule recurrence() const {
    const ir::RecurrenceLayout layout(node_);
    SplitRule rule;
    for (int i = 0; i < std::ssize(given_); ++i) {
      const bool is_mask = layout.has_mask && i == layout.mask_place();
      rule.inputs.push_back(i == ir::RecurrenceLayout::kWeights
                                ? kWhole
                                : std::optional(split_.on(is_mask ? 1 : rank_of(shape(i)) - 2)));
    }
    for (const ArraySpec& result : node_.results)
      rule.results.emplace_back(split_.on(rank_of(result.shape) - 2));
    return provided(rule.inputs[leader_] == split_, rule);
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  const Splits& given_;
  std::int64_t rows_;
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
                                  std::int64_t rows) {
  const auto is_empty = [&](ir::NodeId id) { return graph[id].spec.size() == 0; };
  if (node.spec.size() == 0 || std::ranges::any_of(node.inputs, is_empty)) return std::nullopt;
  return Rules(graph, node, given, rows).find();
}

}  // namespace stoker::compiler
