// The functions that kernels call. OpenCL C has no templates, so a name ends in its type: add_f32.
#pragma once

#include <string>

#include "graph/op.h"

namespace stoker::gpu {

/// Definitions of the helpers that `code` calls, each after those that it calls itself.
std::string helpers_for(const std::string& code);

/// The helper for a row of the elementwise table, on operands of `dtype`.
std::string tabled_function(ir::Op op, DType dtype);

/// An expression that combines two values of `dtype`.
std::string combined(ir::Combine combine, DType dtype, const std::string& so_far, const std::string& next);

/// A statement that adds the float32 `next` to `total` by Kahan's method, which keeps in `excess` what
/// rounding has added so far. Cards are slow in float64, or lack it.
std::string add_compensated(const std::string& total, const std::string& excess, const std::string& next);

/// A float32 sum of more terms than this is compensated.
inline constexpr std::int64_t kLongestPlainSum = 512;

}  // namespace stoker::gpu
