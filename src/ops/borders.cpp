// Padding, and windows that slide.
#include "ops/borders.h"

#include "graph/windows.h"
#include "ops/arguments.h"
#include "ops/gather.h"
#include "stoker/elementwise.h"

namespace stoker {
namespace {

using detail::apply;
using ir::Value;

void require_widths(const Array& x, const Widths& widths) {
  if (std::ssize(widths) != x.ndim())
    throw ValueError(text("pad: ", widths.size(), " pairs of widths were given for shape ", x.shape()));
  for (const auto& [before, after] : widths) {
    if (before < 0 || after < 0)
      throw ValueError(text("pad: widths cannot be negative, but one axis has ", Shape{before, after}));
  }
}

ir::WindowAxis checked_window(std::string_view op, std::int64_t size, std::int64_t stride,
                              std::int64_t dilation) {
  if (std::min({size, stride, dilation}) < 1)
    throw ValueError(text(op, ": the size, stride and dilation must be positive, but are ",
                          Shape{size, stride, dilation}));
  return {stride, dilation};
}

}  // namespace

Array detail::within_border(const Array& positions, std::int64_t extent, Border border) {
  if (border == Border::Nearest || extent == 1) return clip(positions, 0, extent - 1);
  if (border == Border::Wrap) return mod(positions, extent);
  const std::int64_t period = border == Border::Mirror ? 2 * extent - 2 : 2 * extent;
  const Array phase = mod(positions, period);
  return minimum(phase, (border == Border::Mirror ? period : period - 1) - phase);
}

Array pad(const Array& x, const Widths& widths, const Operand& value) {
  require_widths(x, widths);
  Shape shape = x.shape();
  Shape before;
  for (const auto& width : widths) {
    shape[before.size()] += width.first + width.second;
    before.push_back(width.first);
  }
  return apply([&](Value v, Value fill) { return ir::pad(v, shape, before, fill); }, x,
               reshape(value.as(x.dtype()), {}));
}

Array pad(const Array& x, const Widths& widths, Border border) {
  require_widths(x, widths);
  const DeviceScope scope = detail::beside(x);
  Array padded = x;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const auto [before, after] = widths[axis];
    const std::int64_t extent = x.shape()[axis];
    if (before + after == 0) continue;
    if (extent == 0)
      throw ValueError(text("pad: an empty axis of shape ", x.shape(),
                            " has no elements to repeat. Pad it with a constant."));
    padded = detail::gather_axes(
        padded, axis, 1,
        detail::within_border(detail::positions({before + extent + after}) - before, extent, border));
  }
  return padded;
}

Array sliding_windows(const Array& x, int axis, std::int64_t size, std::int64_t stride,
                      std::int64_t dilation) {
  axis = detail::checked_axis("sliding_windows", axis, x.ndim());
  const std::int64_t room =
      x.shape()[axis] - checked_window("sliding_windows", size, stride, dilation).span(1, size) + 1;
  const std::int64_t positions = ceil_div(std::max<std::int64_t>(room, 0), stride);
  return apply([&](Value v) { return ir::window(v, axis, positions, size, stride, dilation); }, x);
}

Array overlap_add(const Array& windows, int axis, std::int64_t extent, std::int64_t stride,
                  std::int64_t dilation) {
  axis = detail::checked_axis("overlap_add", axis, windows.ndim() - 1);
  const std::int64_t size = windows.shape()[axis + 1];
  if (checked_window("overlap_add", size, stride, dilation).span(windows.shape()[axis], size) > extent)
    throw ValueError(text("overlap_add: the windows on axis ", axis, " of shape ", windows.shape(),
                          " do not fit in ", extent, " elements"));
  return apply([&](Value v) { return ir::overlap_add(v, axis, extent, stride, dilation); }, windows);
}

}  // namespace stoker
