#include "stoker/statistics.h"

#include <algorithm>
#include <cmath>

#include "ops/arguments.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

/// The value at each fractional `place` of the `sorted` rows.
Array interpolate(const Array& sorted, const Array& place, Between between) {
  const auto at = [&](const Array& whole) {
    return take_along_axis(sorted, astype(whole, DType::Int32), -1);
  };
  switch (between) {
    case Between::Lower: return at(floor(place));
    case Between::Higher: return at(ceil(place));
    case Between::Nearest: return at(rint(place));
    case Between::Midpoint: return at(floor(place)) / 2 + at(ceil(place)) / 2;
    case Between::Linear: break;
  }
  const Array low = at(floor(place));
  const Array share = place - floor(place);
  return where(equal(share, 0), low, low * (1 - share) + at(ceil(place)) * share);
}

}  // namespace

Array quantile(const Array& x, const Array& q, const OptionalAxes& axis, bool keepdims, Between between,
               bool skips_nan) {
  detail::require_real("quantile", x.dtype());
  if (!q.is_traced() && !all(logical_and(greater_equal(q, 0), less_equal(q, 1))).item<bool>())
    throw ValueError("quantile: q must be from 0 to 1, or as a percentile from 0 to 100");
  const DeviceScope scope = detail::beside(x);
  const Axes reduced = detail::checked_axes("quantile", axis, x.ndim());
  const Axes kept = other_axes(reduced, x.ndim());
  Shape shape = keepdims ? x.shape() : picked(x.shape(), kept);
  for (const int along : keepdims ? reduced : Axes{}) shape[along] = 1;
  const DType dtype = detail::inexact_dtype(x.dtype());
  const std::int64_t length = element_count(picked(x.shape(), reduced));
  if (length == 0) return full(joined(q.shape(), shape), NAN, dtype);

  const Array sorted =
      sort(reshape(transpose(detail::widened(x), joined(kept, reduced)), {element_count(shape), length}));
  const Array count = sum(equal(sorted, sorted), Axes{1}, true);
  const Array place = clip(reshape(astype(q, sorted.dtype()), {1, q.size()}), 0, 1) * maximum(count - 1, 0);
  const Array found =
      where(logical_or(skips_nan, equal(count, length)), interpolate(sorted, place, between), NAN);
  return astype(reshape(transpose(found), joined(q.shape(), shape)), dtype);
}

Array bincount(const Array& x, const std::optional<Array>& weights, std::int64_t minlength) {
  if (is_inexact(x.dtype()) || x.ndim() == 0)
    throw TypeError(text("bincount: needs an array of integers, but received ", x.spec()));
  if (weights && weights->shape() != x.shape())
    throw ValueError(
        text("bincount: the weights have shape ", weights->shape(), " but the values ", x.shape()));
  const DeviceScope scope = detail::beside(x);
  std::int64_t bins = std::max<std::int64_t>(minlength, 0);
  if (x.size() > 0 && (!x.is_traced() || bins <= 0))
    bins = std::max(bins, detail::known_extent("bincount", max(x), "Give it a minlength.") + 1);
  const Array added = !weights                          ? ones(x.shape(), DType::Int32)
                      : weights->dtype() == DType::Bool ? astype(*weights, DType::Int32)
                                                        : *weights;
  const Shape shape = with_extent(x.shape(), x.ndim() - 1, bins);
  if (x.size() == 0) return zeros(shape, added.dtype());
  const AxisSplit split = split_at(x.shape(), x.ndim() - 1);
  return detail::apply(
      [&](ir::Value values, ir::Value amounts) {
        const Shape rows{split.outer, split.extent, 1};
        const ir::Value none = ir::full(*values.graph, {amounts.dtype(), {split.outer, bins, 1}}, 0);
        const ir::Value checked = ir::check_index(values, 0, bins, "bincount: value");
        return ir::reshape(
            ir::scatter(none, ir::reshape(checked, rows), ir::reshape(amounts, rows), ir::Combine::Sum),
            shape);
      },
      x, added);
}

}  // namespace stoker
