// The parts of data-parallel rules, which say where an operation's arrays hold the rows of the batch.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace stoker::ir {

/// The batch's rows lie along `axis`, which reads as (before, rows, after): a reshape may merge them with
/// others.
struct Split {
  int axis = 0;
  std::int64_t before = 1, after = 1;

  Split on(int other_axis) const { return {other_axis, before, after}; }
  bool operator==(const Split&) const = default;
};

using Splits = std::vector<std::optional<Split>>;

/// For an input that each replica needs all of.
inline constexpr std::nullopt_t kWhole = std::nullopt;
/// For a result that is the sum of the replicas' results.
inline constexpr std::nullopt_t kSummed = std::nullopt;

/// The first of a node's inputs that is split.
struct SplitInput {
  std::size_t index;
  Split split;
};

/// How replicas compute a node from their own rows.
struct SplitRule {
  Splits inputs, results;
  std::optional<Attributes> attributes;  // a replica's, if any of them counts rows
};

/// Every input that has the axis of `first`, at its full extent, is split on it.
inline Splits split_alike(const Specs& inputs, const SplitInput& first) {
  const auto axis = static_cast<std::size_t>(first.split.axis);
  Splits splits;
  for (const ArraySpec& input : inputs) {
    const bool has_rows = axis < input.shape.size() && input.shape[axis] == inputs[first.index].shape[axis];
    splits.push_back(has_rows ? std::optional(first.split) : kWhole);
  }
  return splits;
}

}  // namespace stoker::ir
