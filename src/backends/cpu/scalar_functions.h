#pragma once

#include "backends/cpu/simd/lane_code.h"
#include "graph/op.h"

namespace stoker::cpu {

/// A plain loop for Select or a row of the elementwise table, on operands of a compute dtype.
/// Booleans, in and out, are int32.
TileFunction scalar_function(ir::Op op, DType dtype);

}  // namespace stoker::cpu
