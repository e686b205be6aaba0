// Convolutions, as products whose left operand is a view of sliding windows. No window is ever copied,
// and a backend's tiled matmul and fused epilogue serve them as they serve a dense layer.
//
// Conv                (x[batch, space..., channels], kernel[taps..., channels of a group, filters])
// ConvInputGradient   (g, kernel): the transposed convolution
// ConvKernelGradient  (x, g)
#pragma once

#include "graph/windows.h"

namespace stoker::ir {

namespace attr {
/// Marks one that gives a gradient, where the order of rounding matters less.
inline constexpr Key<bool> is_gradient{"is_gradient"};
}  // namespace attr

/// The attributes of all three.
struct ConvAttributes {
  WindowAxes window_axes;
  std::int64_t groups = 1;
  Shape output_size;  // the result's spatial extents, which fix the padding at the far ends

  static ConvAttributes of(const Node& node);
  Attributes list() const;
};

/// Those of the forward convolution, for any of the three.
struct ConvShapes {
  Shape input, kernel, output;

  static ConvShapes of(const Node& node, const Specs& inputs);
};

}  // namespace stoker::ir
