// Makes a graph from another, node by node. Dead nodes are left out.
#pragma once

#include <functional>

#include "graph/value.h"
#include "runtime/function_ref.h"

namespace stoker::compiler {

/// The parameters, and the nodes that an output depends on.
std::vector<bool> find_live(const ir::Graph& graph);

/// `place` is given the new graph, each node with its inputs already in that, and the node's old id. It
/// returns what stands for the node.
ir::Graph rebuild(const ir::Graph& source, FunctionRef<ir::NodeId(ir::Graph&, ir::Node&&, ir::NodeId)> place);

/// `replace` is given each node that has inputs. It returns the value to use instead, or none to keep it.
ir::Graph rewrite(const ir::Graph& source,
                  const std::function<ir::Value(const ir::Node&, const ir::Values&)>& replace);

}  // namespace stoker::compiler
