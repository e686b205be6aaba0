// Operations worth a kernel of their own, and the same in primitives for backends that have none.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

Value softmax(Value x);
Value log_softmax(Value x);
Value sparse_cross_entropy(Value logits, Value labels);

/// True where the position along a new last axis of `classes` equals the int32 label.
Value one_hot_mask(Value labels, std::int64_t classes);

/// What `composite` gives for `inputs`, built from primitives and simpler composites.
Value decompose(const Node& composite, const Values& inputs);

}  // namespace stoker::ir
