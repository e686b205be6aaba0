#include "compile/phases.h"

#include <algorithm>

#include "graph/shapes.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;

bool multiplies_by_weights(Op op) { return op == Op::Matmul || ir::is_composite(op); }

double result_bytes(const Node& node) {
  double bytes = 0;
  for (const ArraySpec& spec : node.result_specs()) bytes += static_cast<double>(spec.bytes());
  return bytes;
}

class PhaseFinder {
 public:
  PhaseFinder(const Graph& graph, std::int64_t rows)
      : graph_(graph), rows_(rows), activations_(activation_bytes(graph)), earlier_call_(graph.size(), -1) {
    found_.places.resize(graph.size());
  }

  Phases run(const std::vector<NodeId>& batch) && {
    for (const NodeId id : batch) place(id).split = Split{};
    NodeId last_call = ir::kNoNode;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::Opaque) earlier_call_[id] = std::exchange(last_call, id);
      follow_rows(id);
    }
    move_up();
    postpone();
    move_up();
    count_blocks();
    return std::move(found_);
  }

 private:
  Placement& place(NodeId id) { return found_.places[id]; }

  /// What every block reads or writes, however few its rows.
  double shared_bytes(const Node& node, const SplitRule& rule) const {
    double bytes = rule.results[0] ? 0 : 2 * result_bytes(node);
    for (std::size_t i = 0; i < node.inputs.size() && multiplies_by_weights(node.op); ++i)
      bytes += rule.inputs[i] ? 0 : static_cast<double>(graph_[node.inputs[i]].spec.bytes());
    return bytes;
  }

  bool suits_blocks(const Node& node, const SplitRule& rule) const {
    if (ir::is_view(node.op)) return true;
    // Rows that are not outermost would be copied on their way in and out.
    for (std::size_t i = 0; i < rule.results.size(); ++i) {
      const std::optional<Split>& split = rule.results[i];
      if (split && split_at(node.result_specs()[i].shape, split->axis).outer * split->before > 1)
        return false;
    }
    if (std::ranges::any_of(rule.inputs, [](const auto& split) { return split && split->before > 1; }))
      return false;
    double own = rule.results[0] ? result_bytes(node) : 0;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      own += rule.inputs[i] ? static_cast<double>(graph_[node.inputs[i]].spec.bytes()) : 0;
    // Large weights for few rows are better read once.
    const double shared = shared_bytes(node, rule);
    return shared <= std::max(own, activations_ / 128);
  }

  void follow_rows(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::Result) {
      if (const auto& parents = place(node.inputs[0]).rule) {
        place(id).split = parents->results[node.get(ir::attr::index)];
        place(id).rule = SplitRule{{place(node.inputs[0]).split}, {place(id).split}};
      }
      return;
    }
    Splits given;
    for (const NodeId input : node.inputs) given.push_back(place(input).split);
    const auto leader = std::ranges::find_if(given, [](const auto& split) { return split.has_value(); });
    if (leader == given.end()) return;
    const std::optional<SplitRule> rule = rule_for(graph_, node, given, {rows_});
    if (rule && suits_blocks(node, *rule)) place(id).rule = rule;
    if (rule) {
      place(id).split = rule->results[0];
    } else if (!ir::has_results(node.op) && node.spec.shape == graph_[node.inputs[0]].spec.shape) {
      place(id).split = given[0];
    }
  }

  /// Calls `visit(input, gap)`, where the node's phase is at least the input's plus the gap.
  void for_each_wait(NodeId id, const auto& visit) {
    const Node& node = graph_[id];
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      visit(node.inputs[i], place(id).rule && !found_.reads_own_rows(graph_, id, i) ? 1 : 0);
    // Host calls and sums across devices keep their order.
    if (earlier_call_[id] != ir::kNoNode) visit(earlier_call_[id], 0);
  }

  /// Puts each node as early as its inputs allow, but a node with a rule no earlier than it is.
  void move_up() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      int phase = place(id).rule ? std::max(place(id).phase, 0) : -1;
      for_each_wait(id, [&](NodeId input, int gap) { phase = std::max(phase, place(input).phase + gap); });
      place(id).phase = phase;
      last_ = std::max(last_, phase);
    }
  }

  /// Puts what the last phase needs as late as it may be. A forward pass thus stays beside its backward pass,
  /// where only that waits for some sum, such as the count of a mask.
  void postpone() {
    const int unneeded = last_ + 1;
    std::vector<int> latest(graph_.size(), unneeded);
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (place(id).rule && place(id).phase == last_) latest[id] = last_;
      if (latest[id] == unneeded) continue;
      if (place(id).rule) place(id).phase = graph_[id].op == Op::Result ? 0 : latest[id];
      for_each_wait(
          id, [&](NodeId input, int gap) { latest[input] = std::min(latest[input], latest[id] - gap); });
    }
  }

  void count_blocks() {
    constexpr std::int64_t kFewestBlocks = 8;
    constexpr double kForTheThreads = 16;
    constexpr double kMostBlocks = 64;
    constexpr double kUsualBlock = 4 << 20;
    constexpr double kSmallestBlock = 256 << 10;
    std::vector<double> own(last_ + 1);
    std::vector<double> shared(last_ + 1);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      const auto& [rule, split, phase] = place(id);
      if (!rule || ir::is_view(node.op) || node.op == Op::Result) continue;
      // Most elementwise results are never stored, and the others are written and read again.
      if (split) own[phase] += result_bytes(node) * (ir::is_elementwise(node.op) ? 0.5 : 2);
      shared[phase] += shared_bytes(node, *rule);
    }
    for (int phase = 0; phase <= last_; ++phase) {
      const double wanted = std::clamp(own[phase] / kUsualBlock, kForTheThreads, kMostBlocks);
      auto blocks =
          static_cast<std::int64_t>(std::min(wanted, own[phase] / std::max(shared[phase], kSmallestBlock)));
      while (blocks >= kFewestBlocks && rows_ % blocks != 0) --blocks;
      found_.blocks.push_back(blocks >= kFewestBlocks ? blocks : 1);
    }
  }

  const Graph& graph_;
  std::int64_t rows_;
  double activations_;
  std::vector<NodeId> earlier_call_;
  Phases found_;
  int last_ = -1;
};

}  // namespace

bool Phases::reads_own_rows(const Graph& graph, NodeId reader, std::size_t i) const {
  const Placement& producer = places[graph[reader].inputs[i]];
  return graph[reader].op == Op::Result ||
         (producer.rule && producer.split && producer.split == places[reader].rule->inputs[i]);
}

double activation_bytes(const Graph& graph) {
  double bytes = 0;
  for (const Node& node : graph.nodes) bytes += multiplies_by_weights(node.op) ? result_bytes(node) : 0;
  return bytes;
}

Phases find_phases(const Graph& graph, const std::vector<NodeId>& batch, std::int64_t rows) {
  return PhaseFinder(graph, rows).run(batch);
}

}  // namespace stoker::compiler
