#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace stoker::test {

struct RandomGraph {
  ir::Graph graph;
  std::vector<int> updated;
};

/// A seeded tangle of every kind of primitive, with views, mixed dtypes and updates in place.
/// With `large`, some arrays are big enough to be shared between threads.
RandomGraph make_random_graph(std::uint32_t seed, bool large);

}  // namespace stoker::test
