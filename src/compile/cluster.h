// The first half of fusion: a node joins its consumers when they all sit in one cluster.
//
// Fusing towards consumers computes each value as late as possible, so that an optimizer's whole
// update gathers behind the matmul that gives its gradient. It cannot form a cycle.
#pragma once

#include <span>

#include "compile/compile.h"
#include "compile/layout.h"

namespace stoker::compiler {

bool needs_kernel(ir::Op op);

/// A product, or a convolution that a backend has claimed.
bool is_product(ir::Op op);

/// Whether elementwise work on the node's result can run in its kernel.
bool takes_epilogue(const ir::Graph& graph, const ir::Node& node, const Abilities& abilities);
/// Likewise for the work that gives its input.
bool takes_prologue(const ir::Graph& graph, const ir::Node& node);

struct Cluster {
  ir::NodeId main = ir::kNoNode;        // the one node that is not elementwise, if any
  std::vector<ir::NodeId> elementwise;  // in an order that can run
  bool has_prologue = false;            // they come before the main node, and not after it

  std::vector<ir::NodeId> nodes() const;
};

/// Whether one element program can hold the elementwise nodes of `cluster` and `more`.
bool has_room(const Layout& layout, const Cluster& cluster, std::span<const ir::NodeId> more);

/// Clusters in the order of their last nodes.
std::vector<Cluster> form_clusters(const Layout& layout, const Options& options);

}  // namespace stoker::compiler
