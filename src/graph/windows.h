// Padding and sliding windows, which convolution and pooling are made of.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

/// An array of `shape` with element i of `x` at before + i * step, and `fill` elsewhere. Where the step
/// is 1, what falls outside is dropped.
Value pad(Value x, const Shape& shape, const Shape& before, Term fill = 0, Shape steps = {});

/// A view in which `axis` becomes `positions` windows of `taps` elements. They must fit.
Value window(Value x, int axis, std::int64_t positions, std::int64_t taps, std::int64_t stride,
             std::int64_t dilation);
/// The transpose of `window`: sums the windows on `axis` and the next into an axis of `extent`.
Value overlap_add(Value windows, int axis, std::int64_t extent, std::int64_t stride, std::int64_t dilation);

/// How windows move along one axis, which starts with `before` elements of padding.
struct WindowAxis {
  std::int64_t stride = 1, dilation = 1, before = 0;

  std::int64_t span(std::int64_t positions, std::int64_t taps) const {
    return positions == 0 ? 0 : (positions - 1) * stride + (taps - 1) * dilation + 1;
  }
};

using WindowAxes = std::vector<WindowAxis>;

/// What x[batch, space..., channels] is padded to, so that every window fits.
struct Padded {
  Shape shape, before;
};
Padded padding_for(const Shape& x, const Shape& positions, const Shape& taps, const WindowAxes& window_axes);

/// x[batch, space..., channels] as [batch, position, tap, position, tap, ..., channels].
Value windows_of(Value x, const Shape& positions, const Shape& taps, const WindowAxes& window_axes,
                 double fill = 0);
/// Its transpose, for an `x` of `shape`.
Value overlap_add(Value windows, const Shape& shape, const WindowAxes& window_axes);

/// `count` axes from `first` on, `step` apart: in windows_of, positions start at 1 and taps at 2.
Axes every_nth_axis(int first, int step, std::size_t count);

/// Reduces `axes` of x, or of x * weights, without copying either. The axes stay, with extent 1.
Value fold(const Values& factors, const Axes& axes, Combine combine);

}  // namespace stoker::ir
