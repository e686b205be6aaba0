// Turns the graph of a whole batch into that of one replica's share.
//
// Every array is then the same on all replicas, or split by rows, or a partial sum, to be added up over the
// replicas. Where rows are combined (a loss, a gradient, a batch's mean), an all-reduce adds those up, so the
// results are those of the whole graph but for rounding. What has no rule is computed whole, from gathered
// rows, on every replica.
#pragma once

#include "compile/split.h"

namespace stoker::compiler {

struct Partition {
  /// Its first outputs are checks, which must run, and then come the original's, whole.
  ir::Graph graph;
  /// Copy nodes that stand for the sum of their input over the replicas. All replicas have the same, in
  /// order.
  std::vector<ir::NodeId> sums;
  /// Costly work that could not be shared, in the user's terms.
  std::vector<std::string> repeated;
};

/// `is_batch` tells which of the first parameters have the batch's rows as their first axis.
Partition partition(const ir::Graph& graph, const std::vector<bool>& is_batch, const Share& share);

}  // namespace stoker::compiler
