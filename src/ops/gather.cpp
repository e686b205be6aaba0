#include "ops/gather.h"

#include <algorithm>

#include "ops/arguments.h"
#include "ops/integers.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/shaping.h"

namespace stoker {

using detail::apply;
using ir::Value;

namespace {

Shape part_of(const Shape& shape, std::int64_t first, std::int64_t last) {
  return {shape.begin() + first, shape.begin() + last};
}

ir::Combine combine_for(Update how) {
  switch (how) {
    case Update::Add: return ir::Combine::Sum;
    case Update::Multiply: return ir::Combine::Product;
    case Update::Max: return ir::Combine::Max;
    case Update::Min: return ir::Combine::Min;
    case Update::Replace: break;
  }
  return ir::Combine::Replace;
}

/// Applies `updates` at the in-range positions `flat` among the first `count` axes of `x`.
Array scatter_axes(const Array& x, std::int64_t count, const Array& flat, const Array& updates, Update how) {
  const std::int64_t extent = element_count(part_of(x.shape(), 0, count));
  const std::int64_t inner = element_count(part_of(x.shape(), count, x.ndim()));
  return apply(
      [&](Value base, Value at, Value values) {
        const Value rows = ir::reshape(ir::cast(values, x.dtype()), {1, flat.size(), inner});
        return ir::reshape(ir::scatter(ir::reshape(base, {1, extent, inner}),
                                       ir::reshape(at, {1, flat.size(), 1}), rows, combine_for(how)),
                           x.shape());
      },
      x, flat, updates);
}

/// The position in `x` of each element of a block.
Array block_positions(std::string_view op, const Array& x, const Array& start, const Shape& shape) {
  const bool fits = rank_of(shape) == x.ndim() &&
                    std::ranges::equal(shape, x.shape(),
                                       [](auto block, auto whole) { return block >= 0 && block <= whole; });
  if (!fits || start.shape() != Shape{x.ndim()}) {
    throw ValueError(text(op, ": a block of shape ", shape, " with a start of shape ", start.shape(),
                          " does not fit an array of shape ", x.shape()));
  }
  detail::require_indexable(op, x.size());
  const DeviceScope scope = detail::beside(x);
  const Arrays corner = unstack(detail::narrowed_position(start, -x.size(), x.size()));
  Array flat = zeros({}, DType::Int32);
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const std::int64_t extent = x.shape()[axis];
    const Array first =
        clip(where(less(corner[axis], 0), corner[axis] + extent, corner[axis]), 0, extent - shape[axis]);
    flat = flat * extent + (first + detail::count_along(axis, x.ndim(), shape[axis]));
  }
  return flat;
}

}  // namespace

Array detail::checked_indices(std::string_view op, const Array& indices, std::int64_t extent) {
  if (!is_integer(indices.dtype()))
    throw TypeError(
        text(op, ": indices must be integers, but are ", indices.dtype(), ". Cast them to int32."));
  require_indexable(op, extent);
  if (extent == 0 && indices.size() > 0)
    throw OutOfRangeError(text(op, ": an empty axis has no elements to index"));
  return apply(
      [&](Value given) {
        const ir::Node& node = given.node();
        const bool is_checked = node.op == ir::Op::CheckIndex && node.get(ir::attr::low) >= -extent &&
                                node.get(ir::attr::high) <= extent;
        const Value checked =
            is_checked ? given : ir::check_index(given, -extent, extent, text(op, ": index"));
        return ir::select(ir::less(checked, 0), checked + static_cast<double>(extent), checked);
      },
      indices);
}

Array detail::flat_indices(std::string_view op, const Arrays& indices, const Shape& extents) {
  require_indexable(op, element_count(extents));
  Array flat = checked_indices(op, indices[0], extents[0]);
  for (std::size_t i = 1; i < indices.size(); ++i) {
    checked_broadcast(op, flat.shape(), indices[i].shape());
    flat = flat * extents[i] + checked_indices(op, indices[i], extents[i]);
  }
  return flat;
}

Array detail::gather_axes(const Array& x, int first, int count, const Array& flat) {
  Shape result = part_of(x.shape(), 0, first);
  const Shape after = part_of(x.shape(), first + count, x.ndim());
  const Shape grouped{element_count(result), element_count(part_of(x.shape(), first, first + count)),
                      element_count(after)};
  result.insert(result.end(), flat.shape().begin(), flat.shape().end());
  result.insert(result.end(), after.begin(), after.end());
  return apply(
      [&](Value v, Value at) {
        return ir::reshape(ir::gather(ir::reshape(v, grouped), ir::reshape(at, {1, flat.size(), 1})), result);
      },
      x, flat);
}

Array take(const Array& x, const Array& indices, std::optional<int> axis) {
  if (!axis) return take(reshape(x, {x.size()}), indices, 0);
  const int along = detail::checked_axis("take", *axis, x.ndim());
  return detail::gather_axes(x, along, 1, detail::checked_indices("take", indices, x.shape()[along]));
}

Array take_along_axis(const Array& x, const Array& indices, std::optional<int> axis) {
  constexpr std::string_view kOp = "take_along_axis";
  if (!axis) return take_along_axis(reshape(x, {x.size()}), indices, 0);
  const int along = detail::checked_axis(kOp, *axis, x.ndim());
  if (indices.ndim() != x.ndim())
    throw ValueError(
        text(kOp, ": shapes ", x.shape(), " and ", indices.shape(), " must have equally many axes"));
  const std::int64_t extent = x.shape()[along];
  const Shape result = detail::checked_broadcast(kOp, with_extent(x.shape(), along, 1), indices.shape());
  const auto [outer, count, inner] = split_at(result, along);
  const Array source = reshape(broadcast_to(x, with_extent(result, along, extent)), {outer, extent, inner});
  const Array at =
      reshape(broadcast_to(detail::checked_indices(kOp, indices, extent), result), {outer, count, inner});
  return reshape(apply(ir::gather, source, at), result);
}

Array scatter_update(const Array& x, const Array& indices, const Array& updates, Update how) {
  constexpr std::string_view kOp = "scatter_update";
  const std::int64_t depth = indices.ndim() > 0 ? indices.shape().back() : 0;
  if (depth < 1 || depth > x.ndim()) {
    throw ValueError(text(kOp, ": the last dimension of indices of shape ", indices.shape(),
                          " must count leading axes of shape ", x.shape()));
  }
  if (how == Update::Max || how == Update::Min) detail::require_real(kOp, x.dtype());
  const Array flat = detail::flat_indices(kOp, unstack(indices, -1), part_of(x.shape(), 0, depth));
  Shape expected = flat.shape();
  expected.insert(expected.end(), x.shape().begin() + depth, x.shape().end());
  if (broadcast_shapes(updates.shape(), expected) != expected)
    throw ValueError(
        text(kOp, ": updates have shape ", updates.shape(), " but the indices call for ", expected));
  return scatter_axes(x, depth, flat, broadcast_to(updates, expected), how);
}

Array dynamic_slice(const Array& x, const Array& start, const Shape& shape) {
  return detail::gather_axes(x, 0, x.ndim(), block_positions("dynamic_slice", x, start, shape));
}

Array dynamic_update(const Array& x, const Array& start, const Array& block) {
  return scatter_axes(x, x.ndim(), block_positions("dynamic_update", x, start, block.shape()), block,
                      Update::Replace);
}

}  // namespace stoker
