#pragma once

#include "backends/gpu/backend.h"

namespace stoker::gpu {

/// Runs one small plan with every family of kernel on `device` and on `reference`, and says what is
/// wrong, or nothing. A pass is remembered on disk for this card, driver and compiler.
std::string self_check(Backend& device, runtime::Backend& reference);

}  // namespace stoker::gpu
