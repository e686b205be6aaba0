#include "compile/rewrite.h"

namespace stoker::compiler {

using ir::Graph;
using ir::Node;
using ir::NodeId;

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

Graph rebuild(const Graph& source, FunctionRef<NodeId(Graph&, Node&&, NodeId)> place) {
  const std::vector<bool> live = find_live(source);
  Graph graph;
  std::vector<NodeId> copies(source.size(), ir::kNoNode);
  for (NodeId id = 0; id < source.size(); ++id) {
    if (!live[id]) continue;
    Node node = source[id];
    for (NodeId& input : node.inputs) input = copies[input];
    graph.current_origin = node.origin;
    copies[id] = place(graph, std::move(node), id);
  }
  graph.current_origin = nullptr;
  for (const NodeId output : source.outputs) graph.outputs.push_back(copies[output]);
  return graph;
}

Graph rewrite(const Graph& source, const std::function<ir::Value(const Node&, const ir::Values&)>& replace) {
  return rebuild(source, [&](Graph& graph, Node node, NodeId) {
    ir::Values inputs;
    for (const NodeId input : node.inputs) inputs.push_back({&graph, input});
    const ir::Value replacement = inputs.empty() ? ir::Value{} : replace(node, inputs);
    return replacement ? replacement.id : graph.add(std::move(node));
  });
}

}  // namespace stoker::compiler
