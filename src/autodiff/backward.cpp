#include "autodiff/backward.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "autodiff/rules.h"
#include "autodiff/slice_gradients.h"
#include "graph/composite.h"

namespace stoker::ir {
namespace {

/// Marks the nodes that vary smoothly with a source.
std::vector<bool> find_active(const Graph& graph, const Values& sources, NodeId first,
                              const std::vector<bool>* is_open) {
  std::vector<bool> active(graph.size());
  for (const Value source : sources) active[source.id] = is_inexact(source.dtype());
  for (NodeId id = first; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (is_open != nullptr && !(*is_open)[id]) continue;
    if (node.op == Op::StopGradient || !(has_results(node.op) || is_inexact(node.spec.dtype))) continue;
    if (std::ranges::any_of(node.inputs, [&](NodeId input) { return active[input]; })) active[id] = true;
  }
  return active;
}

void accumulate(Value& total, Value part) {
  if (part) total = total ? total + part : part;
}

std::shared_ptr<const Origin> backward_origin(const Node& node) {
  Origin origin = node.origin ? *node.origin : Origin{};
  origin.backward = true;
  return std::make_shared<const Origin>(std::move(origin));
}

/// The forward values that gradients are made from: the nodes themselves, or under remat, new ones.
class ForwardValues {
 public:
  ForwardValues(Graph& graph, NodeId first) : graph_(graph), first_(first), clones_(graph.size(), kNoNode) {}

  /// Asked for from the last node to the first.
  Value operator[](NodeId id) {
    if (graph_[id].remat_group == 0) return {&graph_, id};
    if (clones_[id] == kNoNode) repeat_group(id);
    return {&graph_, clones_[id]};
  }

 private:
  void repeat_group(NodeId last) {
    const std::uint64_t group = graph_[last].remat_group;
    for (NodeId id = first_; id <= last; ++id) {
      if (graph_[id].remat_group != group) continue;
      Node clone = graph_[id];
      clone.remat_group = 0;
      for (NodeId& input : clone.inputs) {
        if (clones_[input] != kNoNode && graph_[input].remat_group == group) {
          input = clones_[input];
        } else if (graph_[input].op != Op::Constant && !has_results(graph_[input].op)) {
          input = add_node(Op::Copy, graph_[input].spec, {{&graph_, input}}, {attr::barrier(true)}).id;
        }
      }
      clones_[id] = graph_.add(std::move(clone));
    }
  }

  Graph& graph_;
  NodeId first_;
  std::vector<NodeId> clones_;
};

/// Adds to `totals`, which are by node, the gradients of a composite's inputs. `forward` is the composite, or
/// its recomputation.
void add_composite_gradients(const Node& node, Value forward, Values seeds, const std::vector<bool>& wanted,
                             Values& totals) {
  const auto rule = definition_of(node.op).gradient;
  Values parts = rule != nullptr ? rule(forward, seeds, wanted) : Values{};
  Values inputs = inputs_of(forward);
  parts.resize(inputs.size());
  // The inputs that the rule has left get nodes of their own, at which the decomposition's gradient stops.
  std::map<NodeId, Value> left;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!wanted[i]) continue;
    if (parts[i]) {
      accumulate(totals[node.inputs[i]], cast(parts[i], inputs[i].dtype()));
    } else {
      Value& source = left[node.inputs[i]];
      inputs[i] = source = source ? source : unary(Op::Copy, inputs[i]);
    }
  }
  if (left.empty()) return;

  // Each source is seeded with its total so far. So the sums have the order, and the bits, that they would
  // have with the decomposition written in the composite's place.
  Values outputs = decompose(forward.node(), inputs);
  Values sources;
  for (const auto& [id, source] : left)
    sources.push_back(source), outputs.push_back(source), seeds.push_back(totals[id]);
  const Values found = backward(outputs, seeds, sources);
  auto next = found.begin();
  for (const auto& [id, source] : left) totals[id] = *next++;
}

/// The same for a node with regions or a call.
void add_region_gradients(const Node& node, Value forward, const Values& seeds,
                          const std::vector<bool>& wanted, Values& totals) {
  const Values parts = region_gradients(forward, seeds, wanted);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (wanted[i]) accumulate(totals[node.inputs[i]], parts[i]);
  }
}

/// Each part of a concatenation gets its slice.
void add_part_gradients(Value whole, const std::vector<bool>& wanted, Values& gradients) {
  const int axis = whole.node().axis();
  std::int64_t start = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Value part = whole.input(i);
    const std::int64_t extent = part.shape()[axis];
    if (wanted[i]) accumulate(gradients[part.id], slice(gradients[whole.id], axis, start, extent));
    start += extent;
  }
}

}  // namespace

Values backward(const Values& outputs, const Values& seeds, const Values& sources,
                const std::vector<bool>* is_open) {
  if (outputs.empty() || sources.empty()) return Values(sources.size());
  Graph& graph = *outputs.front().graph;
  const NodeId end = graph.size();
  const NodeId first = std::ranges::min(sources, {}, &Value::id).id;
  const std::vector<bool> active = find_active(graph, sources, first, is_open);
  const auto outer_origin = graph.current_origin;

  Values gradients(end);
  ForwardValues forward(graph, first);
  SliceGradients slices(graph, first);
  std::unordered_map<NodeId, Values> result_gradients;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (active[outputs[i].id]) accumulate(gradients[outputs[i].id], seeds[i]);
  }

  for (NodeId id = end - 1; id > first; --id) {
    const Node& node = graph[id];
    accumulate(gradients[id], slices.take({&graph, id}));
    if (!gradients[id] && !result_gradients.contains(id)) continue;
    if (node.op == Op::StopGradient || (is_open != nullptr && !(*is_open)[id])) continue;  // itself a source
    graph.current_origin = backward_origin(node);
    std::vector<bool> wanted;
    for (const NodeId input : node.inputs) wanted.push_back(active[input]);

    if (node.op == Op::Result) {
      Values& of_parent = result_gradients[node.inputs[0]];
      of_parent.resize(graph[node.inputs[0]].results.size());
      accumulate(of_parent[node.get(attr::index)], gradients[id]);
    } else if (is_composite(node.op)) {
      const Values seeded = has_results(node.op) ? result_gradients[id] : Values{gradients[id]};
      add_composite_gradients(node, forward[id], seeded, wanted, gradients);
    } else if (has_results(node.op)) {
      add_region_gradients(node, forward[id], result_gradients[id], wanted, gradients);
    } else if (node.op == Op::Concatenate) {
      add_part_gradients({&graph, id}, wanted, gradients);
    } else if (wanted.empty() || !wanted[0] || !slices.defer(node, gradients[id])) {
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i]) accumulate(gradients[node.inputs[i]], input_gradient(forward[id], gradients[id], i));
      }
    }
  }
  accumulate(gradients[first], slices.take({&graph, first}));
  graph.current_origin = outer_origin;

  Values result;
  for (const Value source : sources) result.push_back(gradients[source.id]);
  return result;
}

}  // namespace stoker::ir
