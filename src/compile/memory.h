#pragma once

#include "compile/plan.h"

namespace stoker::compiler {

/// A cache line, so that no two arrays share one.
inline constexpr std::int64_t kArenaAlignment = 64;

/// Places the arena's storages. With `reuse`, those whose lifetimes do not meet share bytes.
void plan_memory(Plan& plan, bool reuse, std::int64_t narrow_elements, int reuse_delay = 0);

}  // namespace stoker::compiler
