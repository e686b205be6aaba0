#include "stoker/convolution.h"

#include <algorithm>
#include <cmath>

#include "graph/composite.h"
#include "graph/composites/convolution.h"
#include "graph/free_sizes.h"
#include "ops/arguments.h"
#include "ops/gather.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/reductions.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

using detail::apply;
using ir::Value;

int spatial_rank(std::string_view op, const Array& x) {
  detail::require_real(op, x.dtype());
  if (x.ndim() < 3)
    throw ValueError(text(op, ": needs axes of batch, space and channels, but received shape ", x.shape()));
  return x.ndim() - 2;
}

Shape for_each_axis(std::string_view op, std::string_view what, const Shape& given, int rank) {
  if ((given.size() != 1 && rank_of(given) != rank) || std::ranges::min(given) < 1)
    throw ValueError(text(op, ": ", what, " must be positive, one for each of ", rank,
                          " spatial axes, but received ", given));
  return given.size() == 1 ? Shape(rank, given[0]) : given;
}

Shape taps_of(std::string_view op, const Array& x, const Array& kernel) {
  if (kernel.ndim() != spatial_rank(op, x) + 2 || kernel.size() == 0)
    throw ValueError(text(op, ": a kernel of shape ", kernel.shape(), " does not suit inputs of shape ",
                          x.shape(), ". It needs as many axes, none of them empty."));
  return {kernel.shape().begin(), kernel.shape().end() - 2};
}

struct Placement {
  Shape positions;
  ir::WindowAxes window_axes;
};

Placement place_windows(std::string_view op, const Array& x, const Shape& taps,
                        const WindowOptions& options) {
  const Shape strides = for_each_axis(op, "strides", options.strides, rank_of(taps));
  const Shape dilations = for_each_axis(op, "dilations", options.dilations, rank_of(taps));
  Placement placement;
  for (std::size_t i = 0; i < taps.size(); ++i) {
    ir::WindowAxis along{strides[i], dilations[i]};
    const std::int64_t extent = x.shape()[i + 1];
    const std::int64_t room = options.padding == Padding::Same ? extent : extent - along.span(1, taps[i]) + 1;
    const std::int64_t positions = ceil_div(std::max<std::int64_t>(room, 0), along.stride);
    if (options.padding == Padding::Same)
      along.before = std::max<std::int64_t>(along.span(positions, taps[i]) - extent, 0) / 2;
    if (positions == 0 && x.size() > 0) {
      throw ValueError(
          text(op, ": windows of ", taps, " with dilations ", dilations, " do not fit in inputs of shape ",
               x.shape(),
               ", which would give an empty output. Use larger inputs, smaller windows or padding 'same'."));
    }
    placement.positions.push_back(positions);
    placement.window_axes.push_back(along);
  }
  return placement;
}

Array convolve(ir::Op op, const Array& x, const Array& kernel, const ir::ConvAttributes& attributes) {
  const DType dtype = result_type(x, kernel);
  const DType operands = detail::operand_dtype(x, kernel, dtype);
  return apply(
      [&](Value a, Value b) {
        return ir::cast(
            ir::add_composite(op, {ir::cast(a, operands), ir::cast(b, operands)}, attributes.list())[0],
            dtype);
      },
      x, kernel);
}

Array pool(std::string_view op, const Array& x, const Shape& size, const WindowOptions& options,
           ir::Combine combine) {
  const Shape taps = for_each_axis(op, "the pool's size", size, spatial_rank(op, x));
  const Placement placement = place_windows(op, x, taps, options);
  const auto folded = [&](Value v) {
    const Value windows = ir::windows_of(v, placement.positions, taps, placement.window_axes,
                                         combine == ir::Combine::Max ? -INFINITY : 0);
    return ir::reshape(ir::fold({windows}, ir::every_nth_axis(2, 2, taps.size()), combine),
                       joined(joined({v.shape()[0]}, placement.positions), {v.shape().back()}));
  };
  return apply(
      [&](Value v) {
        const Value wide = ir::widened(v);
        if (combine == ir::Combine::Max) return ir::cast(folded(wide), v.dtype());
        if (options.padding == Padding::Valid)
          return ir::cast(folded(wide) / static_cast<double>(element_count(taps)), v.dtype());
        const Shape one_plane = with_extent(with_extent(v.shape(), 0, 1), v.rank() - 1, 1);
        return ir::cast(folded(wide) / folded(ir::full(*v.graph, {wide.dtype(), one_plane}, 1)), v.dtype());
      },
      x);
}

Array adaptive_pool(std::string_view op, const Array& x, const Shape& space, bool averages) {
  const DeviceScope scope = detail::beside(x);
  const Shape counts = for_each_axis(op, "the output's size", space, spatial_rank(op, x));
  Array result = averages ? detail::widened(x) : x;
  for (int axis = 1; axis <= rank_of(counts); ++axis) {
    const std::int64_t extent = x.shape()[axis];
    const std::int64_t count = counts[axis - 1];
    if (extent == 0) throw ValueError(text(op, ": inputs of shape ", x.shape(), " have nothing to pool"));
    const Array number = detail::positions({count, 1}, DType::Int64);
    const Array start = floor_divide(number * extent, count);
    const Array end = floor_divide((number + 1) * extent + (count - 1), count);
    const Array places =
        start + detail::positions({ceil_div(extent, count) + (ir::is_needless(extent % count == 0) ? 0 : 1)});
    const Array windows =
        detail::gather_axes(result, axis, 1, astype(minimum(places, end - 1), DType::Int32));
    const auto aligned = [&](const Array& v) {
      return apply([&](Value w) { return ir::reshape(w, joined(v.shape(), Shape(x.ndim() - axis - 1, 1))); },
                   v);
    };
    const Array is_inside = aligned(less(places, end));
    // As in max_pool, the first of equal maxima takes the gradient.
    result = averages ? sum(where(is_inside, windows, 0) / aligned(end - start), Axes{axis + 1})
                      : squeeze(take_along_axis(windows, argmax(windows, axis + 1, true), axis + 1),
                                Axes{axis + 1});
  }
  return astype(result, averages ? detail::inexact_dtype(x.dtype()) : x.dtype());
}

}  // namespace

Array conv(const Array& x, const Array& kernel, const WindowOptions& options) {
  const Shape taps = taps_of("conv", x, kernel);
  const std::int64_t channels = x.shape().back();
  const std::int64_t per_group = kernel.shape().end()[-2];
  const std::int64_t filters = kernel.shape().back();
  if (channels == 0 || channels % per_group != 0 || filters % (channels / per_group) != 0) {
    throw ValueError(text("conv: inputs of shape ", x.shape(), " do not suit a kernel of shape ",
                          kernel.shape(),
                          ". The number of input channels must be evenly divisible by the kernel's, and the "
                          "filters by the number of groups that this gives."));
  }
  const Placement placement = place_windows("conv", x, taps, options);
  return convolve(ir::Op::Conv, x, kernel,
                  {placement.window_axes, channels / per_group, placement.positions});
}

Array conv_transpose(const Array& x, const Array& kernel, const Shape& space, const Shape& before,
                     const Shape& strides, const Shape& dilations) {
  constexpr std::string_view kOp = "conv_transpose";
  const int rank = rank_of(taps_of(kOp, x, kernel));
  if (x.shape().back() != kernel.shape().back())
    throw ValueError(text(kOp, ": the input channels must match the kernel's last axis, but the shapes are ",
                          x.shape(), " and ", kernel.shape()));
  if (rank_of(space) != rank || rank_of(before) != rank || std::ranges::min(before) < 0)
    throw ValueError(text(kOp, ": needs ", rank,
                          " extents and as many widths of padding, none negative, but received ", space,
                          " and ", before));
  ir::ConvAttributes attributes{.output_size = space};
  for (int i = 0; i < rank; ++i)
    attributes.window_axes.push_back({for_each_axis(kOp, "strides", strides, rank)[i],
                                      for_each_axis(kOp, "dilations", dilations, rank)[i], before[i]});
  return convolve(ir::Op::ConvInputGradient, x, kernel, attributes);
}

Array max_pool(const Array& x, const Shape& size, const WindowOptions& options) {
  return pool("max_pool", x, size, options, ir::Combine::Max);
}

Array average_pool(const Array& x, const Shape& size, const WindowOptions& options) {
  return pool("average_pool", astype(x, detail::inexact_dtype(x.dtype())), size, options, ir::Combine::Sum);
}

Array adaptive_max_pool(const Array& x, const Shape& space) {
  return adaptive_pool("adaptive_max_pool", x, space, false);
}
Array adaptive_average_pool(const Array& x, const Shape& space) {
  return adaptive_pool("adaptive_average_pool", x, space, true);
}

}  // namespace stoker
