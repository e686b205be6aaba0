#include "stoker/shaping.h"

#include <algorithm>

#include "array/state.h"
#include "graph/free_sizes.h"
#include "ops/arguments.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"

namespace stoker {

using detail::apply;
using detail::checked_axes;
using detail::checked_axis;
using detail::slice_axis;
using ir::Value;

Array reshape(const Array& x, Shape shape) {
  const Shape asked = shape;
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    const bool others_known = std::ranges::all_of(shape, [](std::int64_t extent) { return extent > 0; });
    *unknown = others_known ? x.size() / element_count(shape) : -1;
  }
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; }) ||
      element_count(shape) != x.size()) {
    throw ValueError(
        text("reshape: the ", x.size(), " elements of shape ", x.shape(), " do not fit shape ", asked));
  }
  return apply([&](Value v) { return ir::reshape(v, shape); }, x);
}

Array expand_dims(const Array& x, const Axes& axis) {
  Axes added = checked_axes("expand_dims", axis, x.ndim() + static_cast<int>(axis.size()));
  std::ranges::sort(added);
  Shape shape = x.shape();
  for (const int position : added) shape = with_new_axis(shape, position);
  return reshape(x, shape);
}

Array squeeze(const Array& x, const std::optional<Axes>& axis) {
  const Axes named = checked_axes("squeeze", axis, x.ndim());
  Shape shape;
  for (int i = 0; i < x.ndim(); ++i) {
    const bool is_named = std::ranges::count(named, i) > 0;
    if (is_named && axis && x.shape()[i] != 1)
      throw ValueError(text("squeeze: axis ", i, " of shape ", x.shape(), " is not 1"));
    if (!is_named || x.shape()[i] != 1) shape.push_back(x.shape()[i]);
  }
  return reshape(x, shape);
}

Array broadcast_to(const Array& x, const Shape& shape) {
  if (broadcast_shapes(x.shape(), shape) != shape)
    throw ValueError(text("broadcast_to: shape ", x.shape(), " does not broadcast to ", shape));
  return apply([&](Value v) { return ir::broadcast(v, shape); }, x);
}

Array transpose(const Array& x, const std::optional<Axes>& axes) {
  Axes order = checked_axes("transpose", axes, x.ndim());
  if (!axes) std::ranges::reverse(order);
  if (std::ssize(order) != x.ndim())
    throw ValueError(text("transpose: ", order.size(), " axes were given for shape ", x.shape()));
  return apply([&](Value v) { return ir::transpose(v, order); }, x);
}

Array swapaxes(const Array& x, int axis1, int axis2) {
  Axes order = other_axes({}, x.ndim());
  const int first = checked_axis("swapaxes", axis1, x.ndim());
  const int second = checked_axis("swapaxes", axis2, x.ndim());
  std::swap(order[first], order[second]);
  return transpose(x, order);
}

Array moveaxis(const Array& x, const Axes& source, const Axes& destination) {
  if (source.size() != destination.size())
    throw ValueError(
        text("moveaxis: ", source.size(), " sources were given with ", destination.size(), " destinations"));
  Axes from = checked_axes("moveaxis", source, x.ndim());
  Axes to = checked_axes("moveaxis", destination, x.ndim());
  for (const int axis : other_axes(from, x.ndim())) from.push_back(axis);
  for (const int axis : other_axes(to, x.ndim())) to.push_back(axis);
  Axes order(x.ndim());
  for (int i = 0; i < x.ndim(); ++i) order[to[i]] = from[i];
  return transpose(x, order);
}

namespace {

/// On the device of the first that has one.
Arrays brought_together(Arrays arrays) {
  const runtime::Backend* home = nullptr;
  for (Array& x : arrays) {
    const detail::ArrayState& state = detail::ArrayState::of(x);
    if (state.is_portable || x.is_traced()) continue;
    if (home == nullptr) home = state.backend;
    if (home != state.backend) x = x.to(home->info().name);
  }
  return arrays;
}

}  // namespace

Array concatenate(const Arrays& arrays, int axis) {
  if (arrays.empty()) throw ValueError("concatenate: needs at least one array");
  const Shape& first = arrays[0].shape();
  axis = checked_axis("concatenate", axis, rank_of(first));
  DType dtype = arrays[0].dtype();
  for (const Array& x : arrays) {
    if (x.ndim() != rank_of(first) || with_extent(x.shape(), axis, first[axis]) != first) {
      throw ValueError(
          text("concatenate: shapes ", first, " and ", x.shape(), " must agree on every axis but ", axis));
    }
    dtype = promote_types(dtype, x.dtype());
  }
  const auto build = [&](ir::Graph&, ir::Values parts) {
    for (Value& part : parts) part = ir::cast(part, dtype);
    return ir::Values{ir::concatenate(parts, axis)};
  };
  return detail::apply_graph(build, brought_together(arrays))[0];
}

Array stack(const Arrays& arrays, int axis) {
  Arrays parts;
  for (const Array& x : arrays) {
    if (x.shape() != arrays[0].shape())
      throw ValueError(text("stack: shapes ", arrays[0].shape(), " and ", x.shape(), " differ"));
    parts.push_back(expand_dims(x, {axis}));
  }
  return concatenate(parts, axis);
}

Arrays split(const Array& x, const std::vector<std::int64_t>& indices, int axis) {
  axis = checked_axis("split", axis, x.ndim());
  const std::int64_t extent = x.shape()[axis];
  Arrays parts;
  std::int64_t start = 0;
  for (std::size_t i = 0; i <= indices.size(); ++i) {
    const std::int64_t stop =
        i == indices.size()
            ? extent
            : std::clamp<std::int64_t>(indices[i] < 0 ? indices[i] + extent : indices[i], 0, extent);
    parts.push_back(slice_axis(x, axis, start, std::max<std::int64_t>(stop - start, 0)));
    start = stop;
  }
  return parts;
}

Arrays split(const Array& x, std::int64_t sections, int axis) {
  const std::int64_t extent = x.shape()[checked_axis("split", axis, x.ndim())];
  if (sections < 1 || extent % sections != 0)
    throw ValueError(text("split: axis ", axis, " of shape ", x.shape(), " does not divide into ", sections,
                          " equal parts"));
  std::vector<std::int64_t> cuts;
  for (std::int64_t i = 1; i < sections; ++i) cuts.push_back(extent / sections * i);
  return split(x, cuts, axis);
}

Arrays unstack(const Array& x, int axis) {
  axis = checked_axis("unstack", axis, x.ndim());
  Arrays parts;
  for (std::int64_t i = 0; i < x.shape()[axis]; ++i)
    parts.push_back(reshape(slice_axis(x, axis, i, 1), without_axis(x.shape(), axis)));
  return parts;
}

Array tile(const Array& x, Shape repeats) {
  Shape shape = x.shape();
  while (shape.size() < repeats.size()) shape = with_new_axis(shape, 0);
  while (repeats.size() < shape.size()) repeats = with_new_axis(repeats, 0);
  Shape spaced;
  Shape repeated;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    spaced.insert(spaced.end(), {1, shape[i]});
    repeated.insert(repeated.end(), {repeats[i], shape[i]});
    shape[i] = element_count({repeats[i], shape[i]});
  }
  return reshape(broadcast_to(reshape(x, spaced), repeated), shape);
}

Array repeat(const Array& x, std::int64_t repeats, std::optional<int> axis) {
  if (!axis) return repeat(reshape(x, {x.size()}), repeats, 0);
  const int along = checked_axis("repeat", *axis, x.ndim());
  const Array repeated =
      broadcast_to(expand_dims(x, {along + 1}), with_new_axis(x.shape(), along + 1, repeats));
  return reshape(repeated, with_extent(x.shape(), along, x.shape()[along] * repeats));
}

Array flip(const Array& x, const std::optional<Axes>& axis) {
  const Axes axes = checked_axes("flip", axis, x.ndim());
  return apply(
      [&](Value v) {
        for (const int along : axes) v = ir::flip(v, along);
        return v;
      },
      x);
}

Array roll(const Array& x, const Array& shift, std::optional<int> axis) {
  if (shift.size() != 1 || !is_integer(shift.dtype()))
    throw TypeError(text("roll: the shift must be one integer, but is ", shift.spec()));
  // With a free extent, where the two slices meet would follow no simple formula.
  if (ir::is_needless(!shift.is_traced()) || x.size() == 0)
    return roll(x, x.size() == 0 ? 0 : shift.item<std::int64_t>(), axis);
  const std::int64_t extent = axis ? x.shape()[detail::checked_axis("roll", *axis, x.ndim())] : x.size();
  return reshape(take(x, mod(detail::positions({extent}) - mod(reshape(shift, {}), extent), extent), axis),
                 x.shape());
}

Array roll(const Array& x, std::int64_t shift, std::optional<int> axis) {
  if (!axis) return reshape(roll(reshape(x, {x.size()}), shift, 0), x.shape());
  const int along = checked_axis("roll", *axis, x.ndim());
  const std::int64_t extent = x.shape()[along];
  if (extent == 0) return x;
  const std::int64_t wrapped = (shift % extent + extent) % extent;
  return concatenate(
      {slice_axis(x, along, extent - wrapped, wrapped), slice_axis(x, along, 0, extent - wrapped)}, along);
}

Array diagonal(const Array& x, std::int64_t offset, int axis1, int axis2) {
  const Array matrices = moveaxis(x, checked_axes("diagonal", Axes{axis1, axis2}, x.ndim()), {-2, -1});
  const std::int64_t rows = matrices.shape().end()[-2];
  const std::int64_t columns = matrices.shape().back();
  const std::int64_t count = std::max<std::int64_t>(
      offset >= 0 ? std::min(rows, columns - offset) : std::min(rows + offset, columns), 0);
  const int last = x.ndim() - 2;
  const Array flat =
      reshape(matrices, with_extent(without_axis(matrices.shape(), last), last, rows * columns));
  return slice_axis(flat, last, offset >= 0 ? offset : -offset * columns, count, columns + 1);
}

Array view(const Array& x, DType dtype) {
  if (dtype == x.dtype()) return x;
  if (dtype == DType::Bool) return not_equal(view(x, DType::UInt8), 0);
  Shape shape = x.shape();
  const std::size_t last_bytes = (shape.empty() ? 1 : shape.back()) * size_of(x.dtype());
  if (shape.empty() ? last_bytes != size_of(dtype) : last_bytes % size_of(dtype) != 0)
    throw ValueError(text("view: the last axis of ", x.spec(), " does not hold a whole number of ", dtype));
  if (!shape.empty()) shape.back() = static_cast<std::int64_t>(last_bytes / size_of(dtype));
  return apply([&](Value v) { return ir::bitcast(v, {dtype, shape}); }, x);
}

}  // namespace stoker
