// The first half of fusion: a node joins its consumers when they all sit in one cluster.
//
// Fusing towards consumers computes each value as late as possible, so that an optimizer's whole
// update gathers behind the matmul that gives its gradient. It cannot form a cycle.
#pragma once

#include "compile/layout.h"

namespace stoker::compiler {

/// Bounds the operands and temporaries of one element program.
inline constexpr std::size_t kMostFusedNodes = 96;

bool needs_kernel(ir::Op op);

struct Cluster {
  ir::NodeId main = ir::kNoNode;        // the one node that is not elementwise, if any
  std::vector<ir::NodeId> elementwise;  // in an order that can run

  std::vector<ir::NodeId> nodes() const;
};

/// Clusters in the order of their last nodes.
std::vector<Cluster> form_clusters(const Layout& layout, bool fuse, std::int64_t narrow_elements);

}  // namespace stoker::compiler
