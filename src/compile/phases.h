// Sorts a graph's nodes into phases, within which no row of the batch waits for another.
#pragma once

#include "compile/split.h"

namespace stoker::compiler {

struct Placement {
  /// If it has none, the node is computed for all rows at once.
  std::optional<SplitRule> rule;
  /// Where its result has the batch's rows, if it has them.
  std::optional<Split> split;
  /// With a rule, its phase. Without, the last phase that it waits for, or -1.
  int phase = -1;
};

struct Phases {
  std::vector<Placement> places;     // by node
  std::vector<std::int64_t> blocks;  // by phase: how many its rows are cut into, or 1

  /// Whether input `i` of a node that has a rule needs only that node's own rows of its producer.
  bool reads_own_rows(const ir::Graph& graph, ir::NodeId reader, std::size_t i) const;
};

/// The bytes of the results of the graph's products and other costly nodes.
double activation_bytes(const ir::Graph& graph);

/// `batch` are the parameters whose first axis has the `rows`.
Phases find_phases(const ir::Graph& graph, const std::vector<ir::NodeId>& batch, std::int64_t rows);

}  // namespace stoker::compiler
