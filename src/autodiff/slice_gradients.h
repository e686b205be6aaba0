// The gradients of many slices of one array, as from a loop over its rows. Padding each to the whole array
// would cost the square of their number, so they wait here and are put end to end.
#pragma once

#include <map>
#include <unordered_map>

#include "graph/value.h"

namespace stoker::ir {

class SliceGradients {
 public:
  /// Counts the slices from node `first` on.
  SliceGradients(const Graph& graph, NodeId first);

  /// Keeps `gradient` if `slice` is one of many.
  bool defer(const Node& slice, Value gradient);

  /// The sum of what was kept for `whole`, if anything was.
  Value take(Value whole);

 private:
  using ByStart = std::multimap<std::int64_t, Value>;

  std::unordered_map<NodeId, int> counts_;
  std::unordered_map<NodeId, std::map<int, ByStart>> kept_;  // then by axis
};

}  // namespace stoker::ir
