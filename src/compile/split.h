// How a batch, and every array made from it, is shared among replicas.
#pragma once

#include "graph/sharding.h"

namespace stoker::compiler {

using ir::Split;
using ir::SplitRule;
using ir::Splits;

/// One replica's rows of a batch. A replica that is left none is idle: it takes row 0, and adds nothing.
struct Share {
  std::int64_t rows = 1;
  int part = 0, parts = 1;

  bool is_idle() const { return part >= rows; }
  std::int64_t first() const {
    return is_idle() ? 0 : part * (rows / parts) + std::min<std::int64_t>(part, rows % parts);
  }
  std::int64_t count() const { return is_idle() ? 1 : rows / parts + (part < rows % parts ? 1 : 0); }
  /// What is left of an extent that is a multiple of the batch's rows.
  std::int64_t own_extent(std::int64_t extent) const { return extent / rows * count(); }
};

/// Where the rows lie after a reshape, unless it cuts through them.
std::optional<Split> reshaped(const Split& split, const Shape& from, const Shape& to);

/// The split of an operand that is broadcast to `result`, unless it is the same for every row.
std::optional<Split> of_operand(const Split& split, const Shape& result, const Shape& operand);

/// `given` has at least one split, and a composite has its own rule. None if the node mixes rows in a way
/// that is not a sum.
std::optional<SplitRule> rule_for(const ir::Graph& graph, const ir::Node& node, const Splits& given,
                                  const Share& share);

}  // namespace stoker::compiler
