#include "stoker/searching.h"

#include <bit>

#include "ops/arguments.h"
#include "ops/gather.h"
#include "stoker/control.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/reductions.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

using detail::slice_axis;

Array rows_at(const Array& x, const Array& positions) { return detail::gather_axes(x, 0, 1, positions); }

/// The order of sort: NaN comes last.
Array precedes(const Array& a, const Array& b) {
  return logical_or(less(a, b), logical_and(isnan(b), logical_not(isnan(a))));
}

/// The stable order of a matrix's rows, by sorting on each column from the last.
Array lexical_order(const Array& rows) {
  if (rows.shape()[1] == 1) return argsort(rows, std::nullopt);
  const auto refine = [](const Arrays& order, const Arrays& column) {
    return ScanResult{{rows_at(order[0], argsort(rows_at(column[0], order[0])))}};
  };
  return scan(refine, {detail::positions({rows.shape()[0]})}, {transpose(rows)}, std::nullopt, true).carry[0];
}

}  // namespace

Arrays nonzero(const Array& x) {
  const Array is_zero = equal(reshape(x, {x.size()}), false);
  const std::int64_t count =
      x.size() -
      detail::known_extent("nonzero", sum(is_zero),
                           "In place of it or of a boolean mask as an index, use where(mask, x, 0).");
  const Array flat = slice_axis(argsort(is_zero), 0, 0, count);
  if (x.ndim() == 0) return {flat};
  const Strides spans = row_major_strides(x.shape());
  Arrays coordinates;
  for (int axis = 0; axis < x.ndim(); ++axis)
    coordinates.push_back(mod(floor_divide(flat, spans[axis]), x.shape()[axis]));
  return coordinates;
}

Array searchsorted(const Array& sorted, const Array& values, bool after_equals) {
  if (sorted.ndim() != 1)
    throw ValueError(text("searchsorted: only supports 1-D sorted sequences, but received shape ",
                          sorted.shape(), ". For several, use vectorized_map."));
  detail::require_indexable("searchsorted", 2 * sorted.size());
  const DeviceScope scope = detail::beside(values);
  Array passed = zeros(values.shape(), DType::Int32);
  for (auto step = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(sorted.size())));
       step > 0; step /= 2) {
    const Array further = passed + step;
    const Array last = rows_at(sorted, further - 1);
    const Array passes = after_equals ? logical_not(precedes(values, last)) : precedes(last, values);
    passed = where(logical_and(passes, less_equal(further, sorted.size())), further, passed);
  }
  return passed;
}

Array isin(const Array& x, const Array& candidates) {
  const DeviceScope scope = detail::beside(x);
  if (candidates.size() == 0) return zeros(x.shape(), DType::Bool);
  const Array sorted = sort(candidates, std::nullopt);
  return equal(rows_at(sorted, searchsorted(sorted, x)), x);
}

Unique unique(const Array& x, std::optional<std::int64_t> size) {
  if (x.ndim() == 0 || size.value_or(0) < 0)
    throw ValueError("unique: needs an array with an axis, and a size that is not negative");
  const DeviceScope scope = detail::beside(x);
  const std::int64_t count = x.shape()[0];
  if (count == 0) {
    const Array none = zeros({size.value_or(0)}, DType::Int32);
    return {zeros(with_extent(x.shape(), 0, none.size()), x.dtype()), none, zeros({0}, DType::Int32), none};
  }
  const Array rows = reshape(x, {count, x.size() / count});
  const Array order = lexical_order(rows);
  const Array sorted = rows_at(rows, order);
  const Array earlier = slice_axis(sorted, 0, 0, count - 1);
  const Array later = slice_axis(sorted, 0, 1, count - 1);
  const Array group = cumsum(pad(any(not_equal(earlier, later), Axes{1}), {{1, 0}}));
  const std::int64_t groups =
      size ? *size : detail::known_extent("unique", max(group) + 1, "Give it a size.");
  const Array numbers = detail::positions({groups});
  const Array starts = searchsorted(group, numbers);
  const Array counts = searchsorted(group, numbers, true) - starts;
  const Array first = rows_at(order, where(counts, starts, 0));
  return {rows_at(x, first), first, rows_at(group, argsort(order)), counts};
}

}  // namespace stoker
