// How a batch, and every array made from it, is shared among replicas.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace stoker::compiler {

/// One replica's rows of a batch. A replica that is left none is idle: it takes row 0, and adds nothing.
struct Share {
  std::int64_t rows = 1;
  int part = 0, parts = 1;

  bool is_idle() const { return part >= rows; }
  std::int64_t first() const {
    return is_idle() ? 0 : part * (rows / parts) + std::min<std::int64_t>(part, rows % parts);
  }
  std::int64_t count() const { return is_idle() ? 1 : rows / parts + (part < rows % parts ? 1 : 0); }
};

/// The batch's rows lie along `axis`, which reads as (before, rows, after): a reshape may merge them with
/// others.
struct Split {
  int axis = 0;
  std::int64_t before = 1, after = 1;

  Split on(int other_axis) const { return {other_axis, before, after}; }
  bool operator==(const Split&) const = default;
};

using Splits = std::vector<std::optional<Split>>;

/// Where the rows lie after a reshape, unless it cuts through them.
std::optional<Split> reshaped(const Split& split, const Shape& from, const Shape& to);

/// The split of an operand that is broadcast to `result`, unless it is the same for every row.
std::optional<Split> of_operand(const Split& split, const Shape& result, const Shape& operand);

/// How replicas compute a node from their own rows.
struct SplitRule {
  Splits inputs;                        // none for one that is needed whole
  Splits results;                       // none for one that is a term of a sum over the replicas
  std::vector<int> attributes_in_rows;  // those that shrink with the share
};

/// `given` has at least one split. None if the node mixes rows in a way that is not a sum.
std::optional<SplitRule> rule_for(const ir::Graph& graph, const ir::Node& node, const Splits& given,
                                  std::int64_t rows);

}  // namespace stoker::compiler
