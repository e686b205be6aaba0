// Graph to plan: block, lower, simplify, lay out, cluster, schedule, emit, join, plan memory. Rounding
// changes only through the backend's Abilities, and then by the shapes alone.
#pragma once

#include "compile/plan.h"

namespace stoker::compiler {

struct DebugOptions {
  bool verify = false;
  std::string dump_folder;  // empty for no dump
};

struct Options {
  /// Off, every node is a kernel with storage of its own: the reference for the passes.
  bool optimize = true;
  /// Whether the backend has a kernel for this composite with these inputs. If not, narrow operands are
  /// widened and it is asked again. If still not, the composite is decomposed.
  std::function<bool(const ir::Node&, const ir::Specs& inputs)> claims;
  /// Whether its Matmul takes operands of this 8-bit or 16-bit dtype. If not, they are widened first.
  std::function<bool(DType)> multiplies;
  /// Work on fewer elements than this leaves threads over, so its branches are kept apart, to run side by
  /// side.
  std::int64_t narrow_elements = 0;
  Abilities abilities;
  /// How many of the first parameters are a caller's inputs, and so may be a batch.
  std::size_t inputs = 0;
  bool allows_tf32 = false;  // for the plan
  DebugOptions debug;
};

/// The last `updated.size()` outputs of `graph` overwrite the parameters at those indices.
/// None is overwritten until every node that can fail has run.
Plan compile(const ir::Graph& graph, const std::vector<int>& updated, const Options& options);

}  // namespace stoker::compiler
