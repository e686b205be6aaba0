// Convolutions, as products whose left operand is a view of sliding windows. No window is ever copied,
// and a backend's tiled matmul and fused epilogue serve them as they serve a dense layer.
#pragma once

#include "graph/windows.h"

namespace stoker::ir {

/// The attributes of the three convolution ops, by name.
struct ConvLayout {
  Sweeps sweeps;
  std::int64_t groups = 1;

  static ConvLayout of(const Node& node);
  std::vector<std::int64_t> attributes() const;
};

Value decompose_convolution(const Node& node, const Values& inputs);

}  // namespace stoker::ir
