// Times a step without changing its variables.
#pragma once

#include "array/trace.h"

namespace stoker::detail {

/// Takes a few steps on the start of `feed`, with copies of the variables. None if they cannot be taken.
std::optional<double> seconds_a_step(Recording step, Feed feed, runtime::Backend& device);

}  // namespace stoker::detail
