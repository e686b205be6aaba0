#include "graph/windows.h"

#include <algorithm>

#include "graph/free_sizes.h"
#include "graph/shapes.h"

namespace stoker::ir {

Value pad(Value x, const Shape& shape, const Shape& before, Term fill, Shape steps) {
  steps.resize(shape.size(), 1);
  Shape starts;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t dropped = std::max<std::int64_t>(-before[axis], 0);
    const std::int64_t start = before[axis] + dropped;
    const std::int64_t kept = std::min(x.shape()[axis] - dropped, shape[axis] - start);
    x = slice(x, axis, dropped, std::max<std::int64_t>(kept, 0));
    starts.push_back(start);
  }
  if (is_needless(x.shape() == shape)) return x;
  if (x.size() == 0) return broadcast(fill.like(x), shape);
  return add_node(Op::Pad, {x.dtype(), shape}, {x, fill.like(x)},
                  {attr::before(starts), attr::steps(std::move(steps))});
}

Value window(Value x, int axis, std::int64_t positions, std::int64_t taps, std::int64_t stride,
             std::int64_t dilation) {
  const Shape shape = with_new_axis(with_extent(x.shape(), axis, taps), axis, positions);
  return add_node(Op::Window, {x.dtype(), shape}, {x},
                  {attr::axis(axis), attr::stride(stride), attr::dilation(dilation)});
}

Value overlap_add(Value windows, int axis, std::int64_t extent, std::int64_t stride, std::int64_t dilation) {
  const std::int64_t positions = windows.shape()[axis];
  const std::int64_t taps = windows.shape()[axis + 1];
  const Shape shape = with_extent(without_axis(windows.shape(), axis), axis, extent);
  if (taps <= stride && (dilation == 1 || taps == 1)) {
    const Value abutting =
        pad(windows, with_extent(windows.shape(), axis + 1, stride), Shape(windows.rank(), 0));
    return pad(reshape(abutting, with_extent(shape, axis, positions * stride)), shape,
               Shape(shape.size(), 0));
  }
  Graph& graph = *windows.graph;
  const AxisSplit split = split_at(shape, axis);
  const Value places = iota(graph, {DType::Int32, {positions, 1}}) * static_cast<double>(stride) +
                       iota(graph, {DType::Int32, {taps}}) * static_cast<double>(dilation);
  return reshape(scatter(full(graph, {windows.dtype(), {split.outer, extent, split.inner}}, 0),
                         reshape(places, {1, positions * taps, 1}),
                         reshape(windows, {split.outer, positions * taps, split.inner}), Combine::Sum),
                 shape);
}

Padded padding_for(const Shape& x, const Shape& positions, const Shape& taps, const WindowAxes& window_axes) {
  Padded padded{x, Shape(x.size(), 0)};
  for (std::size_t i = 0; i < window_axes.size(); ++i) {
    // A tail that no window reaches stays, since cutting it would cost the gradient a copy.
    padded.before[i + 1] = window_axes[i].before;
    padded.shape[i + 1] =
        std::max(window_axes[i].span(positions[i], taps[i]), x[i + 1] + window_axes[i].before);
  }
  return padded;
}

Value windows_of(Value x, const Shape& positions, const Shape& taps, const WindowAxes& window_axes,
                 double fill) {
  const auto [padded, before] = padding_for(x.shape(), positions, taps, window_axes);
  x = pad(x, padded, before, fill);
  for (int i = static_cast<int>(window_axes.size()) - 1; i >= 0; --i)
    x = window(x, i + 1, positions[i], taps[i], window_axes[i].stride, window_axes[i].dilation);
  return x;
}

Value overlap_add(Value windows, const Shape& shape, const WindowAxes& window_axes) {
  Shape before(shape.size(), 0);
  for (int i = 0; i < std::ssize(window_axes); ++i) {
    const WindowAxis& along = window_axes[i];
    const std::int64_t span = along.span(windows.shape()[i + 1], windows.shape()[i + 2]);
    windows = overlap_add(windows, i + 1, std::max(span, shape[i + 1] + along.before), along.stride,
                          along.dilation);
    before[i + 1] = -along.before;
  }
  return pad(windows, shape, before);
}

Axes every_nth_axis(int first, int step, std::size_t count) {
  Axes axes;
  for (int axis = first; axes.size() < count; axis += step) axes.push_back(axis);
  return axes;
}

Value fold(const Values& factors, const Axes& axes, Combine combine) {
  const Shape whole = broadcast_shapes(factors.front().shape(), factors.back().shape()).value();
  Values operands;
  for (const Value factor : factors) operands.push_back(broadcast(factor, whole));
  Shape shape = whole;
  for (const int axis : axes) shape[axis] = 1;
  return add_node(Op::Fold, {factors[0].dtype(), shape}, operands,
                  {attr::axes(axes), attr::combine(combine)});
}

}  // namespace stoker::ir
