// Orders clusters, fuses those that can follow one another, and decides which updates go in place.
#pragma once

#include "compile/cluster.h"

namespace stoker::compiler {

struct Schedule {
  std::vector<Cluster> kernels;
  /// Updates that cannot be written in place. They are copied over their parameters at the end.
  std::vector<ir::NodeId> late_updates;
};

bool can_fail(const ir::Node& node);

Schedule schedule(const Layout& layout, const std::vector<Cluster>& clusters, const Options& options);

}  // namespace stoker::compiler
