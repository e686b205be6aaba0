#pragma once

#include "backends/gpu/driver.h"
#include "backends/opencl/api.h"

namespace stoker::opencl {

/// `api` must outlive the driver.
std::unique_ptr<gpu::Driver> make_driver(const Api& api, Handle device, DeviceInfo info);

}  // namespace stoker::opencl
