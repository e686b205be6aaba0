#include "compile/blocking.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "compile/phases.h"
#include "compile/simplify.h"
#include "graph/shapes.h"
#include "graph/value.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;
using ir::Values;

Value copy_into(Graph& graph, Node node, const Values& inputs) {
  node.inputs = ir::ids_of(inputs);
  return {&graph, graph.add(std::move(node))};
}

/// What a parameter of a block's graph stands for in the outer one.
struct BlockArgument {
  Value value;
  bool is_sliced;
};

/// Runs `body` on each block. What is the same for all of them, such as rearranged weights, is done first.
Values scan_blocks(const Graph& body, const std::vector<BlockArgument>& arguments, std::int64_t blocks) {
  Graph& outer = *arguments[0].value.graph;
  Graph inner;
  Values inside(body.size());
  Values outside(body.size());
  Values inputs;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const NodeId id = body.parameters[i];
    if (arguments[i].is_sliced) {
      inside[id] = ir::parameter(inner, body[id].spec);
      inputs.push_back(arguments[i].value);
    } else {
      outside[id] = arguments[i].value;
    }
  }
  const std::int64_t sliced = std::ssize(inputs);
  const auto brought_in = [&](NodeId id) {
    if (!inside[id]) inside[id] = ir::parameter(inner, body[id].spec), inputs.push_back(outside[id]);
    return inside[id];
  };
  for (NodeId id = 0; id < body.size(); ++id) {
    const Node& node = body[id];
    if (node.op == Op::Parameter) continue;
    const bool grows = node.op == Op::Iota || node.op == Op::Broadcast || node.op == Op::Window;
    const bool is_shared =
        !grows && !ir::has_results(node.op) &&
        std::ranges::all_of(node.inputs, [&](NodeId input) { return static_cast<bool>(outside[input]); });
    Values operands;
    for (const NodeId input : node.inputs) operands.push_back(is_shared ? outside[input] : brought_in(input));
    if (is_shared) outside[id] = copy_into(outer, node, operands);
    if (!is_shared || node.op == Op::Constant) inside[id] = copy_into(inner, node, operands);
  }
  Node scan{.op = Op::Scan,
            .attributes = ir::ScanAttributes{.sliced = sliced, .length = blocks}.list(),
            .label = std::string(kBlocksOfRows)};
  for (const NodeId output : body.outputs) {
    inner.outputs.push_back(brought_in(output).id);
    scan.results.push_back({body[output].spec.dtype, with_new_axis(body[output].spec.shape, 0, blocks)});
  }
  scan.regions = {std::make_shared<const Graph>(std::move(inner))};
  outer.current_origin = nullptr;
  return ir::add_with_results(outer, std::move(scan), inputs);
}

class Blocker {
 public:
  Blocker(const Graph& source, const Phases& phases, std::int64_t rows, const Options& options)
      : source_(source), phases_(phases), rows_(rows), options_(options), wholes_(source.size()) {}

  Graph run() && {
    // For each phase: the nodes in its blocks, and the rest that wait for it.
    std::vector<std::vector<NodeId>> within(phases_.blocks.size() + 1);
    std::vector<std::vector<NodeId>> after(within.size());
    for (NodeId id = 0; id < source_.size(); ++id)
      (is_blocked(id) ? within : after)[phases_.places[id].phase + 1].push_back(id);
    const std::vector<bool> is_kept = find_kept();
    for (std::size_t i = 0; i < within.size(); ++i) {
      std::erase_if(within[i], [&](NodeId id) { return !is_kept[id]; });
      if (!within[i].empty()) add_phase(static_cast<int>(i) - 1, within[i]);
      for (const NodeId id : after[i]) whole(id);
    }
    for (const NodeId output : source_.outputs) result_.outputs.push_back(whole(output).id);
    return std::move(result_);
  }

 private:
  /// How far back a block computes its own rows of what does not come from the batch, such as a dropout mask.
  static constexpr int kDeepestRecomputation = 48;

  bool is_blocked(NodeId id) const {
    return phases_.places[id].rule && phases_.blocks[phases_.places[id].phase] > 1;
  }

  /// The blocked nodes that are read outside their own blocks. A view is made again where it is read.
  std::vector<bool> find_kept() const {
    std::vector<bool> is_kept(source_.size());
    const auto root_of = [&](NodeId id) {
      while (is_blocked(id) && ir::is_view(source_[id].op)) id = source_[id].inputs[0];
      return id;
    };
    for (const NodeId output : source_.outputs) is_kept[root_of(output)] = true;
    for (NodeId id = 0; id < source_.size(); ++id) {
      if (is_blocked(id) && ir::is_view(source_[id].op)) continue;
      for (const NodeId input : source_[id].inputs) {
        const NodeId root = root_of(input);
        if (!is_blocked(id) || phases_.places[root].phase != phases_.places[id].phase) is_kept[root] = true;
      }
    }
    return is_kept;
  }

  Value whole(NodeId id) {
    if (wholes_[id]) return wholes_[id];
    Values inputs;
    for (const NodeId input : source_[id].inputs) inputs.push_back(whole(input));
    return wholes_[id] = copy_into(result_, source_[id], inputs);
  }

  void add_phase(int phase, const std::vector<NodeId>& kept) {
    block_ = {.phase = phase, .count = phases_.blocks[phase]};
    // In order, so that the block's kernels run in the order of the whole graph's.
    for (NodeId id = 0; id <= kept.back(); ++id) {
      if (is_blocked(id) && phases_.places[id].phase == phase) computed(id);
    }
    for (const NodeId id : kept) block_.graph.outputs.push_back(computed(id).id);
    const Values stacks =
        scan_blocks(simplify(lower(block_.graph, options_), true, true), block_.arguments, block_.count);
    for (std::size_t i = 0; i < kept.size(); ++i) {
      const Node& node = source_[kept[i]];
      result_.current_origin = node.origin;
      const bool is_sum = !phases_.places[kept[i]].split;
      wholes_[kept[i]] =
          ir::reshape(is_sum ? ir::reduce(stacks[i], {0}, ir::Combine::Sum) : stacks[i], node.spec.shape);
    }
  }

  ArraySpec own_spec(ArraySpec spec, const std::optional<Split>& split) const {
    if (split) spec.shape[split->axis] /= block_.count;
    return spec;
  }

  Value argument(Value outer, bool is_sliced) {
    block_.arguments.push_back({outer, is_sliced});
    return ir::parameter(block_.graph,
                         {outer.dtype(), is_sliced ? without_axis(outer.shape(), 0) : outer.shape()});
  }

  /// A block's share of a node that has a rule.
  Value computed(NodeId id) {
    if (const auto known = block_.computed.find(id); known != block_.computed.end()) return known->second;
    Node node = source_[id];
    // Some attributes count rows.
    const SplitRule rule = node.op == Op::Result ? *phases_.places[id].rule : rule_in_block(id);
    Values inputs;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      inputs.push_back(node.op == Op::Result ? computed(node.inputs[i])
                                             : part(node.inputs[i], rule.inputs[i]));
    if (rule.attributes) node.attributes = *rule.attributes;
    auto split = rule.results.begin();
    for (ArraySpec& spec : node.result_specs()) spec = own_spec(spec, *split++);
    return block_.computed[id] = copy_into(block_.graph, std::move(node), inputs);
  }

  SplitRule rule_in_block(NodeId id) const {
    Splits given;
    for (const NodeId input : source_[id].inputs) given.push_back(phases_.places[input].split);
    return rule_for(source_, source_[id], given, {rows_, 0, static_cast<int>(block_.count)}).value();
  }

  /// A block's own rows of a node, or with no split, all of it.
  Value part(NodeId id, const std::optional<Split>& split, int depth = 0) {
    const Placement& place = phases_.places[id];
    const Node& node = source_[id];
    if (split && place.split == split && place.rule && (place.phase == block_.phase || ir::is_view(node.op)))
      return computed(id);
    const Split key = split.value_or(Split{-1});
    Value& found = block_.parts[{id, key.axis, key.before, key.after}];
    if (!found && !place.split && depth < kDeepestRecomputation) found = recomputed(id, split, depth);
    if (!found) found = split ? sliced(id, *split) : argument(whole(id), false);
    return found;
  }

  Value sliced(NodeId id, const Split& split) {
    const AxisSplit axes = split_at(source_[id].spec.shape, split.axis);
    const std::int64_t before = axes.outer * split.before;
    const Value blocks =
        ir::reshape(whole(id), {before, block_.count, source_[id].spec.size() / (before * block_.count)});
    return ir::reshape(argument(ir::transpose(blocks, {1, 0, 2}), true),
                       own_spec(source_[id].spec, split).shape);
  }

  /// Nothing, if it is better read from the whole.
  Value recomputed(NodeId id, const std::optional<Split>& split, int depth) {
    Node node = source_[id];
    const Shape shape = node.spec.shape;
    node.spec = own_spec(node.spec, split);
    if (node.op == Op::Iota && split) {
      if (split_at(shape, split->axis).outer * split->before > 1 || !is_integer(node.spec.dtype)) return {};
      const Value firsts =
          ir::iota(result_, {node.spec.dtype, {block_.count}}) * static_cast<double>(node.spec.size());
      return copy_into(block_.graph, node, {}) + argument(firsts, true);
    }
    if (node.op == Op::Reshape && split) {
      const auto before = reshaped(*split, shape, source_[node.inputs[0]].spec.shape);
      return before ? ir::reshape(part(node.inputs[0], before, depth + 1), node.spec.shape) : Value{};
    }
    if (node.op != Op::Constant && node.op != Op::Broadcast && !(split && ir::is_elementwise(node.op)))
      return {};
    Values inputs;
    for (const NodeId input : node.inputs)
      inputs.push_back(
          part(input, split ? of_operand(*split, shape, source_[input].spec.shape) : split, depth + 1));
    return copy_into(block_.graph, std::move(node), inputs);
  }

  struct Block {
    int phase = 0;
    std::int64_t count = 1;
    Graph graph;
    std::vector<BlockArgument> arguments;
    std::map<NodeId, Value> computed;
    std::map<std::tuple<NodeId, int, std::int64_t, std::int64_t>, Value> parts;
  };

  const Graph& source_;
  const Phases& phases_;
  std::int64_t rows_;
  const Options& options_;
  Graph result_;
  Values wholes_;
  Block block_;
};

}  // namespace

std::optional<Graph> block_rows(const Graph& graph, const Options& options) {
  constexpr double kFitsTheCache = 4 << 20;
  const std::span inputs = std::span(graph.parameters).first(options.inputs);
  if (inputs.empty() || activation_bytes(graph) < kFitsTheCache) return std::nullopt;
  const Shape& largest =
      graph[std::ranges::max(inputs, {}, [&](NodeId id) { return graph[id].spec.size(); })].spec.shape;
  if (largest.empty() || largest[0] < 2) return std::nullopt;

  const Graph source = simplify(lower_for_splitting(graph), true, true);
  std::vector<NodeId> batch;
  for (const NodeId id : std::span(source.parameters).first(options.inputs)) {
    if (!source[id].spec.shape.empty() && source[id].spec.shape[0] == largest[0]) batch.push_back(id);
  }
  const Phases phases = find_phases(source, batch, largest[0]);
  if (std::ranges::all_of(phases.blocks, [](std::int64_t count) { return count == 1; })) return std::nullopt;
  return Blocker(source, phases, largest[0], options).run();
}

}  // namespace stoker::compiler
