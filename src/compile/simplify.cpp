#include "compile/simplify.h"

#include <algorithm>
#include <unordered_map>

#include "graph/composites.h"
#include "graph/recurrence.h"
#include "graph/sparse_convolution.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;
using ir::Values;

/// Copies the live nodes of `source`. `replace` may give another value in place of a copy.
Graph rewrite(const Graph& source, const std::function<Value(const Node&, const Values&)>& replace) {
  const std::vector<bool> live = find_live(source);
  Graph graph;
  std::vector<NodeId> copies(source.size(), ir::kNoNode);
  for (NodeId id = 0; id < source.size(); ++id) {
    if (!live[id]) continue;
    Node node = source[id];
    Values inputs;
    for (NodeId& input : node.inputs) {
      input = copies[input];
      inputs.push_back({&graph, input});
    }
    graph.current_origin = node.origin;
    const Value replacement = inputs.empty() ? Value{} : replace(node, inputs);
    copies[id] = replacement ? replacement.id : graph.add(std::move(node));
  }
  for (const NodeId output : source.outputs) graph.outputs.push_back(copies[output]);
  return graph;
}

Value apply_identities(const Node& node, const Values& inputs) {
  const Value x = inputs[0];
  const auto as_result = [&](Value v) { return ir::broadcast(v, node.spec.shape); };
  switch (node.op) {
    case Op::Copy: return node.attributes.empty() ? x : Value{};
    case Op::StopGradient: return x;
    case Op::Reshape: return x.node().op == Op::Reshape ? ir::reshape(x.input(0), node.spec.shape) : Value{};
    case Op::Broadcast: return x.size() == node.spec.size() ? ir::reshape(x, node.spec.shape) : Value{};
    case Op::Multiply:
      if (ir::uniform_value(x) == 1) return as_result(inputs[1]);
      [[fallthrough]];
    case Op::Divide: return ir::uniform_value(inputs[1]) == 1 ? as_result(x) : Value{};
    case Op::Power:
      return x.dtype() == DType::Float32 && ir::uniform_value(inputs[1]) == 2 ? as_result(ir::square(x))
                                                                              : Value{};
    case Op::Select: {
      const std::optional<double> condition = ir::uniform_value(x);
      return condition ? as_result(inputs[*condition != 0 ? 1 : 2]) : Value{};
    }
    default: return {};
  }
}

/// Points every use of a node at the first node that computes the same.
void share_equal_nodes(Graph& graph) {
  std::unordered_map<std::string, NodeId> first_with_key;
  std::vector<NodeId> first(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node& node = graph.nodes[id];
    for (NodeId& input : node.inputs) input = first[input];
    const bool is_unique = node.op == Op::Parameter || node.op == Op::Opaque;
    first[id] = is_unique ? id : first_with_key.try_emplace(ir::structural_key(node), id).first->second;
  }
  for (NodeId& output : graph.outputs) output = first[output];
}

/// Whether running all of a cond's branches costs no more than a few passes over their operands.
bool is_cheap_choice(const Node& node) {
  const auto is_cheap = [](const Node& inner) {
    return inner.op <= Op::Constant || inner.op == Op::Reduce || inner.op == Op::Concatenate ||
           inner.op == Op::Result || is_cheap_choice(inner);
  };
  return node.op == Op::Cond && std::ranges::all_of(node.regions, [&](const auto& branch) {
           return std::ranges::all_of(branch->nodes, is_cheap);
         });
}

/// A cond's results, selected from those of all its branches. That fuses, and no host has to steer it.
Values select_among_branches(Value cond) {
  const Values inputs = ir::inputs_of(cond);
  Values results;
  double number = 0;
  for (const auto& branch : cond.node().regions) {
    const Values found = ir::inline_graph(*cond.graph, *branch, {inputs.begin() + 1, inputs.end()});
    if (number == 0) results = found;
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (found[i].id != results[i].id)
        results[i] = ir::select(ir::greater_equal(inputs[0], number), found[i], results[i]);
    }
    ++number;
  }
  return results;
}

}  // namespace

std::vector<bool> find_live(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const NodeId id : graph.outputs) live[id] = true;
  for (const NodeId id : graph.parameters) live[id] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const NodeId input : graph[id].inputs) live[input] = true;
  }
  return live;
}

Graph lower(const Graph& graph, const Options& options) {
  bool has_changed = false;
  std::unordered_map<NodeId, Values> replaced;
  const auto is_claimed = [&](const Node& node) { return options.claims && options.claims(node); };
  const auto lowered = [&](const Node& node, const Values& inputs) -> Value {
    if (ir::is_composite(node.op) && !is_claimed(node)) {
      const Value sparse = options.skips_zeros ? ir::as_sparse_convolution(node, inputs) : Value{};
      return sparse ? sparse : ir::decompose(node, inputs);
    }
    if (node.op == Op::Rsqrt) return 1 / ir::sqrt(inputs[0]);  // which fuse, and have SIMD forms
    if (node.op != Op::Result) return {};
    const Value whole = inputs[0];
    if (whole.node().op == Op::Custom) return whole.input(node.attributes[0]);
    const bool decomposes = ir::is_recurrence(whole.node().op) && !is_claimed(whole.node());
    if (!decomposes && !(options.optimize && is_cheap_choice(whole.node()))) return {};
    if (!replaced.contains(whole.id))
      replaced[whole.id] = decomposes ? ir::decompose_recurrence(whole.node(), ir::inputs_of(whole))
                                      : select_among_branches(whole);
    return replaced[whole.id][node.attributes[0]];
  };
  Graph result = rewrite(graph, [&](const Node& node, const Values& inputs) {
    const Value replacement = lowered(node, inputs);
    has_changed |= static_cast<bool>(replacement);
    return replacement || !options.optimize ? replacement : apply_identities(node, inputs);
  });
  return has_changed ? lower(result, options) : result;
}

Graph simplify(const Graph& graph, const Options& options) {
  Graph result = lower(graph, options);
  if (options.optimize) share_equal_nodes(result);
  return rewrite(result, [&](const Node& node, const Values& inputs) {
    return options.optimize && node.op == Op::Copy ? inputs[0] : Value{};
  });
}

}  // namespace stoker::compiler
