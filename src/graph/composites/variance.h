#pragma once

#include "graph/value.h"

namespace stoker::ir {

// Over the ascending `axes`, which stay, with extent 1.
Value mean(Value x, const Axes& axes);
Value variance(Value x, const Axes& axes);

}  // namespace stoker::ir
