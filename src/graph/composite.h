// A composite is an operation that is worth a kernel of its own, and is defined in simpler ones.
//
// Operands of 8 and 16 bits reach it as they are. Its results have the dtype of its accumulator, which is
// their compute_dtype, and a Cast that follows does any rounding.
#pragma once

#include "graph/batching.h"
#include "graph/sharding.h"

namespace stoker::ir {

/// All that the compiler knows about a composite.
struct Composite {
  // These two are references, so a definition that leaves one out does not compile.

  /// The shape and dtype of each result.
  Specs (&infer)(const Node& node, const Specs& inputs);
  /// The same results from primitives and simpler composites. Narrow operands come widened.
  Values (&decompose)(const Node& node, const Values& inputs);

  // Each of the rest may be left out. The decomposition then gives it.

  /// The gradients of the `wanted` inputs, from those of the results, in the accumulator's dtype. The
  /// decomposition also gives any that this leaves empty.
  Values (*gradient)(Value node, const Values& result_gradients, const std::vector<bool>& wanted) = nullptr;
  /// The work of a kernel. A multiply-add is two.
  double (*flops)(const Node& node, const Specs& inputs) = nullptr;
  /// The results of `count` nodes at once, along a new first axis, for vectorized_map.
  Values (*batch)(const Node& node, const MappedValues& inputs, std::int64_t count) = nullptr;
  /// How replicas compute it from their own rows. With no answer, each computes all of it.
  std::optional<SplitRule> (*shard)(const Node& node, const Specs& inputs, const SplitInput& first) = nullptr;

  /// Whether `decompose` can also take narrow operands, for a backend whose Matmul does.
  bool keeps_narrow_operands = false;
};

#define STOKER_COMPOSITE(Name, ...) extern const Composite k##Name;
#include "graph/composites/list.def"

const Composite& definition_of(Op composite);

/// Adds a composite, and returns its results.
Values add_composite(Op op, const Values& inputs, Attributes attributes = {});

/// The operands, with those of 8 and 16 bits cast to their compute dtype. Masks stay boolean.
Values widened_operands(Values operands);

/// Whether it accumulates in float32, and no operand is narrow.
bool is_all_float32(const Node& composite, const Specs& inputs);

/// What `composite` gives for `inputs`, built from its decomposition.
Values decompose(const Node& composite, const Values& inputs);

/// The same as a graph of its own.
Graph decomposition_of(const Node& composite, const Specs& inputs);

}  // namespace stoker::ir
