// The gradient of each primitive with respect to its inputs.
#pragma once

#include "graph/value.h"

namespace stoker::ir {

/// The gradient for input `index` of `y`, given the gradient `g` of `y`. Empty if there is none.
Value input_gradient(Value y, Value g, std::size_t index);

/// The same for a node with regions or a call, for all the inputs that are `wanted` at once.
Values region_gradients(Value node, const Values& result_gradients, const std::vector<bool>& wanted);

}  // namespace stoker::ir
