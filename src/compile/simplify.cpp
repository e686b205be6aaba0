#include "compile/simplify.h"

#include <unordered_map>

#include "graph/composites.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;
using ir::Values;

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
    case Op::Copy:
    case Op::StopGradient: return x;
    case Op::Reshape: return x.node().op == Op::Reshape ? ir::reshape(x.input(0), node.spec.shape) : Value{};
    case Op::Broadcast: return x.size() == node.spec.size() ? ir::reshape(x, node.spec.shape) : Value{};
    case Op::Multiply:
      if (ir::uniform_value(x) == 1) return as_result(inputs[1]);
      [[fallthrough]];
    case Op::Divide: return ir::uniform_value(inputs[1]) == 1 ? as_result(x) : Value{};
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

}  // namespace

Graph simplify(const Graph& graph, const Options& options) {
  Graph result = rewrite(graph, [&](const Node& node, const Values& inputs) {
    if (ir::is_composite(node.op) && !(options.claims && options.claims(node)))
      return ir::decompose(node.op, inputs);
    return options.optimize ? apply_identities(node, inputs) : Value{};
  });
  if (options.optimize) share_equal_nodes(result);
  return rewrite(result, [](const Node&, const Values&) { return Value{}; });
}

}  // namespace stoker::compiler
