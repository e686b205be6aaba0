#include "stoker/reductions.h"

#include <algorithm>

#include "graph/composites/variance.h"
#include "graph/convert.h"
#include "ops/arguments.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

using detail::apply;
using ir::Combine;
using ir::Value;

Array reduce(std::string_view op, const Array& x, const OptionalAxes& axis, bool keepdims, Combine combine) {
  Axes axes = detail::checked_axes(op, axis, x.ndim());
  std::ranges::sort(axes);
  if (combine == Combine::Max || combine == Combine::Min) {
    detail::require_real(op, x.dtype());
    if (std::ranges::any_of(axes, [&](int a) { return x.shape()[a] == 0; })) {
      throw ValueError(text(op, ": an empty axis of shape ", x.shape(), " has no extreme"));
    }
  }
  Shape kept;
  for (const int other : other_axes(axes, x.ndim())) kept.push_back(x.shape()[other]);
  return apply(
      [&](Value v) {
        const Value reduced = ir::reduce(v, axes, combine);
        return keepdims ? reduced : ir::reshape(reduced, kept);
      },
      x);
}

Array for_totals(const Array& x) {
  if (is_inexact(x.dtype()) || size_of(x.dtype()) >= 4) return x;
  return astype(x, is_unsigned(x.dtype()) ? DType::UInt32 : DType::Int32);
}

/// The array and axis to work on: with no axis, the flattened array.
std::pair<Array, int> along(std::string_view op, const Array& x, std::optional<int> axis) {
  if (!axis) return {reshape(x, {x.size()}), 0};
  return {x, detail::checked_axis(op, *axis, x.ndim())};
}

Array arg_reduce(std::string_view op, const Array& x, std::optional<int> axis, bool keepdims,
                 Combine combine) {
  detail::require_real(op, x.dtype());
  const auto [source, a] = along(op, x, axis);
  if (source.shape()[a] == 0)
    throw ValueError(text(op, ": an empty axis of shape ", x.shape(), " has no extreme"));
  detail::require_indexable(op, source.shape()[a]);
  const Shape shape = !keepdims ? without_axis(source.shape(), a)
                      : axis    ? with_extent(x.shape(), a, 1)
                                : Shape(x.ndim(), 1);
  return apply([&, a = a](Value v) { return ir::reshape(ir::arg_reduce(v, a, combine), shape); }, source);
}

Array cumulate(std::string_view op, const Array& x, std::optional<int> axis, Combine combine) {
  const auto [source, a] = along(op, x.dtype() == DType::Bool ? astype(x, DType::Int32) : x, axis);
  return apply([a = a, combine](Value v) { return ir::cumulate(v, a, combine); }, source);
}

}  // namespace

Array sum(const Array& x, const OptionalAxes& axis, bool keepdims) {
  return reduce("sum", for_totals(x), axis, keepdims, Combine::Sum);
}

Array prod(const Array& x, const OptionalAxes& axis, bool keepdims) {
  return reduce("prod", for_totals(x), axis, keepdims, Combine::Product);
}

Array max(const Array& x, const OptionalAxes& axis, bool keepdims) {
  return reduce("max", x, axis, keepdims, Combine::Max);
}

Array min(const Array& x, const OptionalAxes& axis, bool keepdims) {
  return reduce("min", x, axis, keepdims, Combine::Min);
}

Array all(const Array& x, const OptionalAxes& axis, bool keepdims) {
  return reduce("all", astype(x, DType::Bool), axis, keepdims, Combine::Product);
}

Array any(const Array& x, const OptionalAxes& axis, bool keepdims) {
  return logical_not(reduce("any", logical_not(x), axis, keepdims, Combine::Product));
}

Array mean(const Array& x, const OptionalAxes& axis, bool keepdims) {
  std::int64_t count = 1;
  for (const int a : detail::checked_axes("mean", axis, x.ndim())) count *= x.shape()[a];
  return astype(sum(detail::widened(x), axis, keepdims) / count, detail::inexact_dtype(x.dtype()));
}

Array var(const Array& x, const OptionalAxes& axis, bool keepdims) {
  detail::require_real("var", x.dtype());
  Axes axes = detail::checked_axes("var", axis, x.ndim());
  std::ranges::sort(axes);
  const Array kept = apply([&](Value v) { return ir::variance(v, axes); }, detail::widened(x));
  return astype(keepdims ? kept : reshape(kept, picked(x.shape(), other_axes(axes, x.ndim()))),
                detail::inexact_dtype(x.dtype()));
}

Array logsumexp(const Array& x, const OptionalAxes& axis, bool keepdims) {
  const Array wide = detail::widened(x);
  if (x.size() == 0) return astype(log(sum(wide, axis, keepdims)), detail::inexact_dtype(x.dtype()));
  const Array largest = stop_gradient(reduce("logsumexp", wide, axis, true, Combine::Max));
  const Array shift = where(isfinite(largest), largest, 0);
  const Array logs = log(sum(exp(wide - shift), axis, keepdims));
  return astype(logs + reshape(shift, logs.shape()), detail::inexact_dtype(x.dtype()));
}

Array argmax(const Array& x, std::optional<int> axis, bool keepdims) {
  return arg_reduce("argmax", x, axis, keepdims, Combine::Max);
}

Array argmin(const Array& x, std::optional<int> axis, bool keepdims) {
  return arg_reduce("argmin", x, axis, keepdims, Combine::Min);
}

Array cumsum(const Array& x, std::optional<int> axis) { return cumulate("cumsum", x, axis, Combine::Sum); }

Array cumprod(const Array& x, std::optional<int> axis) {
  return cumulate("cumprod", x, axis, Combine::Product);
}

Array argsort(const Array& x, std::optional<int> axis) {
  detail::require_real("argsort", x.dtype());
  const auto [source, a] = along("argsort", x, axis);
  detail::require_indexable("argsort", source.shape()[a]);
  return apply([a = a](Value v) { return ir::argsort(v, a); }, source);
}

Array sort(const Array& x, std::optional<int> axis) { return take_along_axis(x, argsort(x, axis), axis); }

std::pair<Array, Array> top_k(const Array& x, std::int64_t k) {
  if (x.ndim() == 0 || k < 0 || k > x.shape().back())
    throw ValueError(text("top_k: cannot take ", k, " from the last axis of shape ", x.shape()));
  // Sorting the flipped array and reading it from the end keeps equal elements in their order.
  const std::int64_t last = x.shape().back() - 1;
  const Array indices = last - detail::slice_axis(argsort(flip(x, Axes{-1})), x.ndim() - 1, last, k, -1);
  return {take_along_axis(x, indices, -1), indices};
}

}  // namespace stoker
