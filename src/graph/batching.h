// The parts of batching rules, which give an operation a new first axis of `count` elements.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

/// A value for each element of the new axis, or one that all of them share.
struct Mapped {
  Value value;
  bool varies = false;

  /// With the new axis, whether or not it varies along it.
  Value spread(std::int64_t count) const;
};

using MappedValues = std::vector<Mapped>;

Values spread(const MappedValues& operands, std::int64_t count);

inline ArraySpec batched(ArraySpec spec, std::int64_t count) {
  spec.shape.insert(spec.shape.begin(), count);
  return spec;
}

Value merge_first_axes(Value x);

/// The operands with the new axis merged into their first, which broadcasts to `batch`.
Values merged_batches(const MappedValues& operands, std::int64_t count, std::int64_t batch);

/// For a node whose results have a batch as their first axis, and `inputs` that hold `count` such batches.
Values as_longer_batch(const Node& node, const Values& inputs, std::int64_t count);

/// The rule that suits any node, and is the slowest: a scan over that node alone.
Values loop_over(const Node& node, const MappedValues& inputs, std::int64_t count);

}  // namespace stoker::ir
