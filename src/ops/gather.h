// Indexing in the form that the IR has it.
#pragma once

#include <string_view>

#include "stoker/array.h"

namespace stoker::detail {

/// `indices` as int32 from 0 to `extent`. The run fails if one is out of range.
Array checked_indices(std::string_view op, const Array& indices, std::int64_t extent);

/// Positions among the elements of shape `extents`, from an index array per axis. Those broadcast.
Array flat_indices(std::string_view op, const Arrays& indices, const Shape& extents);

/// Replaces `count` axes of `x`, from `first` on, with those of the in-range positions `flat`.
Array gather_axes(const Array& x, int first, int count, const Array& flat);

}  // namespace stoker::detail
