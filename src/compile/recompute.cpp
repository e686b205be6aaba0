#include "compile/recompute.h"

#include <algorithm>

#include "compile/cluster.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr std::int64_t kSmallestRepeated = 4096;

int most_repeated_work(const Abilities& abilities) { return abilities.has_spare_arithmetic ? 16 : 7; }

int work_of(Op op, const Abilities& abilities) {
  switch (op) {
    case Op::Reshape: return 0;
    case Op::Negative:
    case Op::Add:
    case Op::Subtract:
    case Op::Multiply:
    case Op::Less:
    case Op::Cast:
    case Op::Iota: return 1;
    case Op::Uniform: return 4;
    default:
      return abilities.has_spare_arithmetic && ir::is_tabled(op) ? 4 : most_repeated_work(abilities) + 1;
  }
}

/// A value is cheap if it takes little work, and one array as large as itself at most, which is stored
/// anyway.
class CheapValues {
 public:
  CheapValues(const Graph& graph, const Abilities& abilities)
      : graph_(graph), abilities_(abilities), values_(graph.size()) {
    for (const NodeId output : graph.outputs) values_[under_reshapes(output)].is_stored = true;
    for (const Node& reader : graph.nodes) {
      if (reader.op == Op::Reshape) continue;
      for (const NodeId input : reader.inputs) {
        Facts& read = values_[under_reshapes(input)];
        ++read.readers;
        read.is_stored |= ir::is_elementwise(reader.op) ? reader.spec.size() != graph[input].spec.size()
                                                        : !takes_prologue(graph, reader);
      }
    }
    for (NodeId id = 0; id < graph.size(); ++id) judge(id);
  }

  bool contains(NodeId id) const { return values_[id].is_cheap; }

 private:
  struct Facts {
    int readers = 0, work = 0;
    NodeId source = kNoNode;  // the large array that it is made from
    bool is_stored = false, is_cheap = false;
  };

  NodeId under_reshapes(NodeId id) const {
    while (graph_[id].op == Op::Reshape) id = graph_[id].inputs[0];
    return id;
  }

  bool is_small(NodeId id, std::int64_t whole) const {
    while (graph_[id].op == Op::Reshape || graph_[id].op == Op::Broadcast) id = graph_[id].inputs[0];
    return 8 * graph_[id].spec.size() <= whole;
  }

  void judge(NodeId id) {
    const Node& node = graph_[id];
    Facts& facts = values_[id];
    if (node.op == Op::Reshape) facts = values_[node.inputs[0]];
    if (node.op == Op::Reshape || facts.is_stored || node.spec.size() < kSmallestRepeated) return;
    facts.work = work_of(node.op, abilities_);
    for (const NodeId input : node.inputs) {
      if (is_small(input, node.spec.size())) continue;
      const Facts& given = values_[input];
      const NodeId source = given.is_cheap ? given.source : under_reshapes(input);
      facts.work += given.is_cheap ? given.work : 0;
      if (source == kNoNode) continue;
      const bool would_fuse = ir::is_elementwise(graph_[source].op) || graph_[source].op == Op::Matmul;
      const bool is_at_hand = !would_fuse || values_[source].is_stored || values_[source].readers > 1;
      if (!is_at_hand || graph_[source].spec.bytes() > node.spec.bytes() ||
          (facts.source != kNoNode && facts.source != source))
        return;
      facts.source = source;
    }
    facts.is_cheap = facts.work <= most_repeated_work(abilities_);
  }

  const Graph& graph_;
  const Abilities& abilities_;
  std::vector<Facts> values_;
};

}  // namespace

Graph recompute_cheap_values(Graph graph, const Abilities& abilities) {
  if (std::ranges::none_of(graph.nodes,
                           [](const Node& node) { return node.spec.size() >= kSmallestRepeated; }))
    return graph;
  const CheapValues cheap(graph, abilities);
  Graph result;
  std::vector<NodeId> copies(graph.size());
  const auto copy = [&](const auto& self, NodeId id) -> NodeId {
    Node node = graph[id];
    for (NodeId& input : node.inputs) input = cheap.contains(input) ? self(self, input) : copies[input];
    return result.add(std::move(node));
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!cheap.contains(id)) copies[id] = copy(copy, id);
  }
  for (const NodeId output : graph.outputs) result.outputs.push_back(copies[output]);
  return result;
}

}  // namespace stoker::compiler
