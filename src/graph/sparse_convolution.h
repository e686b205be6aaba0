// Behind max pooling, most of a convolution's output has no gradient. These forms of its two gradients
// multiply by the rest alone. They are right for any values, and faster where most are zero.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

/// The attributes of SparseInputGradient and SparseKernelGradient.
struct SparseAttributes {
  std::int64_t nonzeros;                  // expected in g
  Strides position_strides, tap_strides;  // in the padded image, for each spatial axis

  static SparseAttributes of(const Node& node);
  Attributes list() const;
};

/// `node` in its sparse form, if it is such a gradient and would gain by it.
Value as_sparse_convolution(const Node& node, const Values& inputs);

}  // namespace stoker::ir
