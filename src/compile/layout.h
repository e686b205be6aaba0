// Turns views into strides, and adds a copy wherever strides will not do.
#pragma once

#include "graph/graph.h"

namespace stoker::compiler {

/// A node's elements, as found in the dense result of `root`.
struct Access {
  ir::NodeId root = ir::kNoNode;
  std::int64_t offset = 0;
  Strides strides;
};

/// In `graph`, each output is the whole of a root of its own that a kernel computes.
struct Layout {
  ir::Graph graph;
  std::vector<Access> accesses;           // per node
  std::vector<ir::NodeId> overwrites;     // per node: the parameter that it replaces, if any
  std::vector<ir::NodeId> fresh_outputs;  // the roots of the outputs that replace none

  /// Whether `consumer` is elementwise, or takes a prologue, and reads the root of `input` position for
  /// position.
  bool reads_in_step(ir::NodeId consumer, ir::NodeId input) const;
};

Layout lay_out(const ir::Graph& graph, const std::vector<int>& updated);

}  // namespace stoker::compiler
