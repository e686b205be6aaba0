// Joins a partition's sums into few collectives, and orders the graph so that work goes on while they travel.
#pragma once

#include "compile/partition.h"

namespace stoker::compiler {

/// The two halves of a sum over the replicas. `start` is given (values) and may fill (sums) at any time until
/// `finish`, which is given (values, sums) and fills (result).
struct SumCalls {
  std::shared_ptr<const ir::OpaqueCall> start, finish;
};

/// Called for each bucket in turn.
using SumMaker = std::function<SumCalls(const ArraySpec& bucket)>;

/// If there are any sums, the graph has one more output at the front, which is empty and keeps them all
/// alive.
ir::Graph bucket_sums(const Partition& partition, bool is_idle, const SumMaker& make_sum);

}  // namespace stoker::compiler
