// A trace has fixed shapes, and an exported function must take any batch. So it is traced at many sizes, from
// 1 to tens of thousands. Sizes whose graphs have the same nodes share a variant, and each number in which
// they differ gets a formula, which is then tried on sizes that it was not made from.
#pragma once

#include "export/sample.h"

namespace stoker::serve {

struct Signature {
  std::vector<Port> inputs;  // with kFreeExtent for each free axis. Which of those must be equal is found out
  /// Whether what the function threw may only mean that it does not take these sizes.
  std::function<bool(const std::exception&)> is_about_sizes;
  /// Further sizes to try, for the free axes that an earlier call found.
  std::vector<Shape> branch_points;
};

/// The outputs have no names yet. Throws ValueError, naming the axis, if one cannot stay free.
Function generalize(const ArrayFunction& function, const Signature& signature, TensorTable& tensors);

}  // namespace stoker::serve
