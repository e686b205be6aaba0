// Graphs as text, a line for each node:
//
//   %7 = reduce %6 {axis=1, combine=sum} : float32(32, 1, 1)  # dense_1 (backward) train.py:12
#pragma once

#include "graph/graph.h"

namespace stoker::ir {

std::string_view name_of(Combine combine);

/// The number that `bits` are in `dtype`.
std::string element_text(const ElementBits& bits, DType dtype);

/// Its op, inputs, attributes and results, with no origin.
std::string node_text(const Node& node);
std::string origin_text(const Origin& origin);

/// The node's line, and under it its regions. A `note` follows the results.
std::string listing(const Graph& graph, NodeId id, const std::string& indent, const std::string& note = {});
std::string listing(const Graph& graph, const std::string& indent = {});

}  // namespace stoker::ir
