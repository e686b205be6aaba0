#pragma once

#include "backends/gpu/driver.h"

namespace stoker::opencl {

/// The devices of all platforms, numbered in the loader's order, and why any cannot be used.
gpu::Discovery discover();

}  // namespace stoker::opencl
