// NumPy's x[...]: slices and new axes first, then all index arrays in one gather.
#include <algorithm>

#include "ops/arguments.h"
#include "ops/gather.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/searching.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

Array apply_slice(const Array& x, int axis, const Slice& slice) {
  const std::int64_t extent = x.shape()[axis];
  const std::int64_t step = std::clamp(slice.step.value_or(1), -extent - 1, extent + 1);
  if (step == 0) throw ValueError("index: a slice's step cannot be zero");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + extent;
  const auto bound = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, lowest, highest) : otherwise;
  };
  const std::int64_t start = bound(slice.start, step > 0 ? lowest : highest);
  const std::int64_t stop = bound(slice.stop, step > 0 ? highest : lowest);
  const std::int64_t span = std::max<std::int64_t>(step > 0 ? stop - start : start - stop, 0);
  return detail::slice_axis(x, axis, start, ceil_div(span, std::abs(step)), step);
}

Array apply_integer(const Array& x, int axis, std::int64_t position) {
  const std::int64_t extent = x.shape()[axis];
  if (position < -extent || position >= extent)
    throw OutOfRangeError(text("index: ", position, " is out of range for an axis of length ", extent));
  return reshape(detail::slice_axis(x, axis, position < 0 ? position + extent : position, 1),
                 without_axis(x.shape(), axis));
}

int axes_consumed(const Subscript& subscript) {
  if (const auto* array = std::get_if<Array>(&subscript))
    return array->dtype() == DType::Bool ? array->ndim() : 1;
  return std::holds_alternative<NewAxis>(subscript) || std::holds_alternative<Ellipsis>(subscript) ? 0 : 1;
}

/// Whether the index arrays stand side by side. Integers count as such arrays.
bool arrays_are_adjacent(const std::vector<Subscript>& subscripts) {
  const auto picks = [](const Subscript& s) {
    return std::holds_alternative<Array>(s) || std::holds_alternative<std::int64_t>(s);
  };
  const auto after_first_run =
      std::find_if_not(std::ranges::find_if(subscripts, picks), subscripts.end(), picks);
  return std::none_of(after_first_run, subscripts.end(), picks);
}

}  // namespace

Array index(const Array& x, const std::vector<Subscript>& subscripts) {
  int unnamed = x.ndim();
  for (const Subscript& subscript : subscripts) unnamed -= axes_consumed(subscript);
  if (unnamed < 0)
    throw OutOfRangeError(text("index: ", x.ndim() - unnamed, " indices were given for shape ", x.shape()));
  if (std::ranges::count_if(subscripts,
                            [](const Subscript& s) { return std::holds_alternative<Ellipsis>(s); }) > 1) {
    throw ValueError("index: there can be only one ellipsis");
  }

  const DeviceScope scope = detail::beside(x);
  Array result = x;
  Arrays indices;
  Axes indexed_axes;
  Shape extents;
  int axis = 0;
  for (const Subscript& subscript : subscripts) {
    if (const auto* position = std::get_if<std::int64_t>(&subscript)) {
      result = apply_integer(result, axis, *position);
    } else if (const auto* slice = std::get_if<Slice>(&subscript)) {
      result = apply_slice(result, axis++, *slice);
    } else if (const auto* stretch = std::get_if<Stretch>(&subscript)) {
      result = take(result, stretch->start + detail::positions({stretch->length}), axis++);
    } else if (const auto* array = std::get_if<Array>(&subscript)) {
      const bool is_mask = array->dtype() == DType::Bool;
      if (is_mask && (array->ndim() == 0 || !std::equal(array->shape().begin(), array->shape().end(),
                                                        result.shape().begin() + axis))) {
        throw ValueError(
            text("index: a mask of shape ", array->shape(), " does not match its axes of shape ", x.shape()));
      }
      for (const Array& along_axis : is_mask ? nonzero(*array) : Arrays{*array}) {
        indices.push_back(along_axis);
        extents.push_back(result.shape()[axis]);
        indexed_axes.push_back(axis++);
      }
    } else if (std::holds_alternative<NewAxis>(subscript)) {
      result = expand_dims(result, {axis++});
    } else {
      axis += unnamed;
    }
  }
  if (indices.empty()) return result;

  const int count = static_cast<int>(indices.size());
  const Array flat = detail::flat_indices("index", indices, extents);
  if (arrays_are_adjacent(subscripts)) return detail::gather_axes(result, indexed_axes[0], count, flat);
  return detail::gather_axes(moveaxis(result, indexed_axes, other_axes({}, count)), 0, count, flat);
}

}  // namespace stoker
