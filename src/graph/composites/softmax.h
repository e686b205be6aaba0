// The softmax family, over the last axis.
//
// Softmax, LogSoftmax  (x)
// SparseCrossEntropy   (logits[..., classes], labels[...])
#pragma once

#include "graph/value.h"

namespace stoker::ir {

// These round the result to the dtype of their first argument.
Value softmax(Value x);
Value log_softmax(Value x);
Value sparse_cross_entropy(Value logits, Value labels);

/// True where the position along a new last axis of `classes` equals the int32 label.
Value one_hot_mask(Value labels, std::int64_t classes);

}  // namespace stoker::ir
