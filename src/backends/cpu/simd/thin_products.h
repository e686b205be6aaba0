// A product with few rows, as in decoding a token, waits for memory. So it reads its right operand in the
// order in which that lies, in blocks that are wider than kGemmColumns.
#pragma once

#include <cstdint>

namespace stoker::cpu {

inline constexpr std::int64_t kThinRows = 4;
inline constexpr std::int64_t kThinColumns = 4096;
/// So many rows of the right operand are read side by side.
inline constexpr std::int64_t kThinDepth = 8;

}  // namespace stoker::cpu
