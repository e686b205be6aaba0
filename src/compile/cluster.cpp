#include "compile/cluster.h"

#include <algorithm>
#include <set>

#include "graph/composites/sparse_rows.h"
#include "graph/shapes.h"

namespace stoker::compiler {
namespace {

using ir::NodeId;
using ir::Op;

constexpr int kUnread = -1;
constexpr int kReadWidely = -2;

/// The costly inputs of nodes that have several, each with work of its own behind it.
std::vector<bool> find_branches(const Layout& layout, std::int64_t narrow_elements) {
  constexpr std::int64_t kCostlyWork = 1 << 15;
  constexpr std::int64_t kHeavyOp = 16;
  const ir::Graph& graph = layout.graph;
  std::vector<bool> is_branch(graph.size());
  std::vector<bool> is_join(graph.size());
  std::vector<int> readers(graph.size());
  for (const ir::Node& node : graph.nodes) {
    for (const NodeId input : node.inputs)
      readers[layout.accesses[input].root] += needs_kernel(node.op) ? 1 : 0;
  }
  std::vector<std::int64_t> depth(
      graph.size());  // the work for each element, of all that only this node reads
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (!needs_kernel(node.op) || node.spec.size() >= narrow_elements) continue;
    depth[id] = node.op == Op::Threefry || !ir::is_elementwise(node.op) ? kHeavyOp : 1;
    std::vector<NodeId> costly;
    for (const NodeId input : node.inputs) {
      const NodeId root = layout.accesses[input].root;
      if (readers[root] != 1 || layout.overwrites[root] != ir::kNoNode) continue;
      depth[id] += depth[root];
      if (depth[root] >= kHeavyOp && depth[root] * graph[root].spec.size() >= kCostlyWork)
        costly.push_back(root);
    }
    if (costly.size() < 2) continue;
    // A running sum of branches is not one itself.
    is_join[id] = true;
    for (const NodeId root : costly) is_branch[root] = !is_join[root];
  }
  return is_branch;
}

}  // namespace

bool needs_kernel(Op op) {
  return !ir::is_view(op) && op != Op::Parameter && op != Op::Constant && op != Op::Result;
}

bool is_product(Op op) {
  return op == Op::Matmul || op == Op::WinogradConv || op == Op::Conv || op == Op::ConvInputGradient ||
         op == Op::ConvKernelGradient;
}

bool takes_epilogue(const ir::Graph& graph, const ir::Node& node, const Abilities& abilities) {
  return is_product(node.op) || ir::is_sparse_product(node) ||
         (abilities.sums_rows && node.op == Op::Scatter && ir::sums_rows(node, graph[node.inputs[1]].spec));
}

bool takes_prologue(const ir::Graph& graph, const ir::Node& node) {
  // A thread holds all the terms of a sum along a row. Smaller work fuses with its neighbours instead.
  constexpr std::int64_t kLongestRow = 1 << 20;
  constexpr std::int64_t kFewestTerms = 1024;
  if (node.op != Op::Reduce || node.combine() != ir::Combine::Sum || node.spec.dtype != DType::Float32)
    return false;
  const auto [outer, extent, inner] = split_at(graph[node.inputs[0]].spec.shape, node.axis());
  return outer * extent * inner >= kFewestTerms && (inner > 1 || extent <= kLongestRow);
}

std::vector<NodeId> Cluster::nodes() const {
  std::vector<NodeId> all = elementwise;
  if (main != ir::kNoNode) all.insert(has_prologue ? all.end() : all.begin(), main);
  return all;
}

bool has_room(const Layout& layout, const Cluster& cluster, std::span<const NodeId> more) {
  // Bounds the operands and temporaries of one element program.
  constexpr std::size_t kMostNodes = 96;
  // Each is an argument of a GPU's kernel, and OpenCL promises room for 128. A main node has some too.
  constexpr std::size_t kMostBuffers = 120;
  constexpr std::size_t kMostBuffersOfANode = 4;
  const std::size_t count = cluster.elementwise.size() + more.size();
  if (count > kMostNodes) return false;
  if (count * kMostBuffersOfANode <= kMostBuffers) return true;
  std::set<NodeId> buffers;
  const auto note = [&](NodeId root) {
    if (layout.overwrites[root] != ir::kNoNode) root = layout.overwrites[root];
    if (layout.graph[root].op == Op::Parameter || std::ranges::count(layout.fresh_outputs, root) > 0)
      buffers.insert(root);
  };
  for (const NodeId id : joined(cluster.elementwise, {more.begin(), more.end()})) {
    note(id);
    for (const NodeId input : layout.graph[id].inputs) note(layout.accesses[input].root);
  }
  return buffers.size() <= kMostBuffers;
}

std::vector<Cluster> form_clusters(const Layout& layout, const Options& options) {
  const ir::Graph& graph = layout.graph;
  std::vector<Cluster> clusters;
  std::vector<int> sole_reader(graph.size(), kUnread);
  const std::vector<bool> is_branch = find_branches(layout, options.narrow_elements);

  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (!needs_kernel(node.op)) continue;
    const bool elementwise = ir::is_elementwise(node.op);
    int home = sole_reader[id];
    const auto fits = [&](const Cluster& cluster) {
      if (elementwise && !has_room(layout, cluster, {&id, 1})) return false;
      if (cluster.main != ir::kNoNode && graph[cluster.main].op == Op::Reduce)
        return elementwise && layout.overwrites[id] == ir::kNoNode;
      return elementwise || (cluster.main == ir::kNoNode && takes_epilogue(graph, node, options.abilities));
    };
    const bool joins = options.optimize && !is_branch[id] && home >= 0 && fits(clusters[home]);
    if (!joins) {
      home = static_cast<int>(clusters.size());
      clusters.emplace_back();
    }
    if (elementwise) {
      clusters[home].elementwise.push_back(id);
      clusters[home].has_prologue =
          clusters[home].main != ir::kNoNode && graph[clusters[home].main].op == Op::Reduce;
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
