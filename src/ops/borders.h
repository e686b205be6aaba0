#pragma once

#include "stoker/shaping.h"

namespace stoker::detail {

/// The positions from 0 to `extent` that any int32 `positions` stand for.
Array within_border(const Array& positions, std::int64_t extent, Border border);

}  // namespace stoker::detail
