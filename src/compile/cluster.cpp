#include "compile/cluster.h"

#include <algorithm>

namespace stoker::compiler {
namespace {

using ir::NodeId;
using ir::Op;

constexpr int kUnread = -1;
constexpr int kReadWidely = -2;

bool needs_kernel(Op op) {
  return !ir::is_view(op) && op != Op::Parameter && op != Op::Constant && op != Op::Result;
}

}  // namespace

std::vector<NodeId> Cluster::nodes() const {
  std::vector<NodeId> all = elementwise;
  if (main != ir::kNoNode) all.insert(all.begin(), main);
  return all;
}

std::vector<Cluster> form_clusters(const Layout& layout, bool fuse) {
  const ir::Graph& graph = layout.graph;
  std::vector<Cluster> clusters;
  std::vector<int> sole_reader(graph.size(), kUnread);

  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (!needs_kernel(node.op)) continue;
    const bool elementwise = ir::is_elementwise(node.op);
    int home = sole_reader[id];
    const bool joins = fuse && home >= 0 && clusters[home].elementwise.size() < kMostFusedNodes &&
                       (elementwise || (node.op == Op::Matmul && clusters[home].main == ir::kNoNode));
    if (!joins) {
      home = static_cast<int>(clusters.size());
      clusters.emplace_back();
    }
    if (elementwise) {
      clusters[home].elementwise.push_back(id);
    } else {
      clusters[home].main = id;
    }
    for (const NodeId input : node.inputs) {
      int& reader = sole_reader[layout.accesses[input].root];
      reader = layout.reads_in_step(id, input) && (reader == kUnread || reader == home) ? home : kReadWidely;
    }
  }

  for (Cluster& cluster : clusters) std::ranges::reverse(cluster.elementwise);
  std::ranges::reverse(clusters);
  return clusters;
}

}  // namespace stoker::compiler
