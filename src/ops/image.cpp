#include "stoker/image.h"

#include <cfloat>
#include <numbers>

#include "ops/arguments.h"
#include "ops/borders.h"
#include "ops/gather.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/products.h"
#include "stoker/reductions.h"

namespace stoker::image {
namespace {

using detail::count_along;
using detail::slice_axis;

Array filter_weights(Filter filter, const Array& distance) {
  if (filter == Filter::Linear) return relu(1 - distance);
  if (filter == Filter::Cubic) {  // Keys' (1981), with a = -0.5
    const Array inner = 1 + square(distance) * (1.5 * distance - 2.5);
    return where(less(distance, 1), inner, -0.5 * (distance - 1) * square(relu(2 - distance)));
  }
  const double radius = filter == Filter::Lanczos3 ? 3 : 5;
  const Array angle = std::numbers::pi * maximum(distance, 1e-4);
  return where(less(distance, radius), radius * sin(angle) * sin(angle / radius) / square(angle), 0);
}

Array round_half_away(const Array& x) { return sign(x) * floor(abs(x) + 0.5); }

/// One of the elements that a coordinate lies between, on the axes so far.
struct Neighbour {
  Array position, weight, is_inside;
};

std::vector<Neighbour> neighbours_on_axis(const Array& coordinate, std::int64_t extent,
                                          const Sampling& sampling) {
  const Array first = sampling.interpolates ? floor(coordinate) : round_half_away(coordinate);
  const auto neighbour = [&](int step, const Array& weight) {
    const Array position = astype(first + step, DType::Int32);
    const Array inside = detail::within_border(position, extent, sampling.border.value_or(Border::Nearest));
    return Neighbour{inside, weight, equal(inside, position)};
  };
  if (!sampling.interpolates) return {neighbour(0, ones({}, coordinate.dtype()))};
  return {neighbour(0, 1 - (coordinate - first)), neighbour(1, coordinate - first)};
}

/// `positions` are within each image, so that an image needs no other.
Array pixels_at(const Array& images, const Array& positions) {
  const std::int64_t batch = images.shape()[0];
  const std::int64_t channels = images.shape().back();
  const auto for_each_image = [](const Array& x) { return element_count(without_axis(x.shape(), 0)); };
  return detail::apply(
      [&](ir::Value x, ir::Value at) {
        const ir::Value pixels =
            ir::gather(ir::reshape(x, {batch, for_each_image(images) / channels, channels}),
                       ir::reshape(at, {batch, for_each_image(positions), 1}));
        return ir::reshape(pixels, joined(positions.shape(), {channels}));
      },
      images, positions);
}

/// Gauss-Jordan elimination of [batch, n, n + 1], with the largest unused row as each pivot.
Array solve_small(Array system) {
  const std::int64_t count = system.shape()[1];
  const Array row_numbers = count_along(1, 3, count);
  Array is_used = zeros({1, count, 1}, DType::Bool);
  Arrays pivots;
  for (std::int64_t i = 0; i < count; ++i) {
    const Array column = slice_axis(system, 2, i, 1);
    const Array is_pivot =
        equal(row_numbers, pivots.emplace_back(argmax(where(is_used, -1, abs(column)), 1, true)));
    const Array row = sum(where(is_pivot, system, 0), Axes{1}, true);
    const Array unit_row = row / slice_axis(row, 2, i, 1);
    system = where(is_pivot, unit_row, system - column * unit_row);
    is_used = logical_or(is_used, is_pivot);
  }
  return squeeze(take_along_axis(slice_axis(system, 2, count, 1), concatenate(pivots, 1), 1), Axes{2});
}

Arrays three_channels(std::string_view op, const Array& x) {
  if (x.ndim() == 0 || x.shape().back() != 3)
    throw ValueError(text(op, ": images must have 3 channels, but have shape ", x.shape()));
  return unstack(detail::widened(x), -1);
}

}  // namespace

Array resample(const Array& x, int axis, std::int64_t extent, const Array& scale, const Array& translation,
               Filter filter, bool antialias) {
  axis = detail::checked_axis("resample", axis, x.ndim());
  const DeviceScope scope = detail::beside(x);
  const Array wide = detail::widened(x);
  const auto [outer, given, inner] = split_at(x.shape(), axis);
  const Array stride = 1 / astype(scale, wide.dtype());
  const Array centres = (count_along(0, 2, extent, wide.dtype()) + 0.5 - translation) * stride;
  const Array distances = abs(centres - 0.5 - count_along(1, 2, given, wide.dtype()));
  const Array raw = filter_weights(filter, antialias ? distances / maximum(stride, 1) : distances);
  const Array total = sum(raw, Axes{1}, true);
  const Array counts = logical_and(greater(abs(total), 1000 * FLT_EPSILON),
                                   logical_and(greater_equal(centres, 0), less_equal(centres, given)));
  const Array weights = divide_no_nan(raw, where(counts, total, 0));
  // Few channels would leave most lanes of a product idle, so the axis then goes last.
  const Array result = inner >= 16
                           ? matmul(weights, reshape(wide, {outer, given, inner}))
                           : moveaxis(matmul(moveaxis(wide, {axis}, {-1}), transpose(weights)), {-1}, {axis});
  return astype(reshape(result, with_extent(x.shape(), axis, extent)), detail::inexact_dtype(x.dtype()));
}

Array resize_nearest(const Array& x, int axis, std::int64_t extent) {
  axis = detail::checked_axis("resize", axis, x.ndim());
  if (x.shape()[axis] == 0)
    throw ValueError(text("resize: an empty axis of shape ", x.shape(), " has no elements to copy"));
  const DeviceScope scope = detail::beside(x);
  const Array sources =
      floor_divide((2 * detail::positions({extent}, DType::Int64) + 1) * x.shape()[axis], 2 * extent);
  return detail::gather_axes(x, axis, 1, astype(sources, DType::Int32));
}

Array sample(const Array& x, const Arrays& coordinates, const Sampling& sampling) {
  const int rank = static_cast<int>(coordinates.size());
  if (rank == 0 || x.ndim() != rank + 2 || coordinates[0].ndim() == 0 ||
      element_count(without_axis(x.shape(), 0)) == 0)
    throw ValueError(
        text("sample: ", rank, " arrays of coordinates do not suit values of shape ", x.shape()));
  detail::require_indexable("sample", x.size());
  const DeviceScope scope = detail::beside(x);
  const Array wide = detail::widened(x);
  std::vector<Neighbour> corners{
      {zeros(with_extent(Shape(coordinates[0].ndim(), 1), 0, x.shape()[0]), DType::Int32),
       ones({}, wide.dtype()), ones({}, DType::Bool)}};
  for (int i = 0; i < rank; ++i) {
    std::vector<Neighbour> more;
    for (const Neighbour& next :
         neighbours_on_axis(detail::widened(coordinates[i]), x.shape()[i + 1], sampling)) {
      for (const Neighbour& corner : corners)
        more.push_back({corner.position * x.shape()[i + 1] + next.position, corner.weight * next.weight,
                        logical_and(corner.is_inside, next.is_inside)});
    }
    corners = std::move(more);
  }
  std::optional<Array> total;
  for (const Neighbour& corner : corners) {
    Array value = pixels_at(wide, corner.position);
    if (!sampling.border) value = where(expand_dims(corner.is_inside, {-1}), value, sampling.fill);
    value = value * expand_dims(corner.weight, {-1});
    total = total ? *total + value : value;
  }
  return astype(is_inexact(x.dtype()) ? total.value() : round_half_away(total.value()), x.dtype());
}

Array homography(const Array& from, const Array& to) {
  if (from.ndim() != 3 || without_axis(from.shape(), 0) != Shape{4, 2} || to.shape() != from.shape())
    throw ValueError(text("homography: needs two arrays of shape (batch, 4, 2), but received ", from.shape(),
                          " and ", to.shape()));
  const DeviceScope scope = detail::beside(from);
  const Array points = detail::widened(from);
  const Array homogeneous = pad(points, {{0, 0}, {0, 0}, {0, 1}}, 1);
  Arrays equations;
  for (const int i : {0, 1}) {
    const Array target = slice_axis(detail::widened(to), 2, i, 1);
    equations.push_back(
        concatenate({pad(homogeneous, {{0, 0}, {0, 0}, {3 * i, 3 - 3 * i}}), -target * points, target}, 2));
  }
  return solve_small(concatenate(equations, 1));
}

Array rgb_to_hsv(const Array& rgb) {
  const Arrays c = three_channels("rgb_to_hsv", rgb);
  const Array value = maximum(maximum(c[0], c[1]), c[2]);
  const Array chroma = value - minimum(minimum(c[0], c[1]), c[2]);
  const auto sixths_from = [&](int i) {
    return 2 * i + divide_no_nan(c[(i + 1) % 3] - c[(i + 2) % 3], chroma);
  };
  const Array turns =
      where(equal(value, c[0]), sixths_from(0), where(equal(value, c[1]), sixths_from(1), sixths_from(2))) /
      6;
  return astype(stack({turns - floor(turns), divide_no_nan(chroma, relu(value)), value}, -1),
                detail::inexact_dtype(rgb.dtype()));
}

Array hsv_to_rgb(const Array& hsv) {
  const Arrays c = three_channels("hsv_to_rgb", hsv);
  const auto channel = [&](double pure_hue) {
    // Full within a sixth of a turn of its own hue, and absent beyond a third.
    const Array away = abs(c[0] - pure_hue - rint(c[0] - pure_hue));
    return c[2] * (1 - c[1] * clip(6 * away - 1, 0, 1));
  };
  return astype(stack({channel(0), channel(1.0 / 3), channel(2.0 / 3)}, -1),
                detail::inexact_dtype(hsv.dtype()));
}

}  // namespace stoker::image
