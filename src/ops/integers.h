// Turning labels and indices into integers without changing them. `what` names a value in errors.
#pragma once

#include <string_view>

#include "stoker/array.h"

namespace stoker::detail {

/// `x` as int32. The run fails unless each is a whole number from 0 up to `count`.
Array checked_choices(const Array& x, std::int64_t count, std::string_view what, std::string_view remedy);

/// The same, but NaN and numbers outside that range give -1.
Array choices_or_none(const Array& x, std::int64_t count, std::string_view what);

/// `x` in the integer `dtype`. The run fails where that would change a value.
Array exact_cast(const Array& x, DType dtype, std::string_view what, std::string_view remedy);

/// `x` as int32, for a caller that clamps it from `low` to `high`. A wider dtype is clamped before it can
/// wrap.
Array narrowed_position(const Array& x, std::int64_t low, std::int64_t high);

}  // namespace stoker::detail
