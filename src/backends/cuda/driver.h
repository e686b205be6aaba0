#pragma once

#include "backends/cuda/compiler.h"
#include "backends/gpu/driver.h"

namespace stoker::cuda {

struct Card {
  DeviceInfo info;
  int device = 0;
  int capability = 0;
  int driver_version = 0;
};

/// `api` and `compiler` must outlive the driver.
std::unique_ptr<gpu::Driver> make_driver(const DriverApi& api, const Compiler& compiler, Card card);

}  // namespace stoker::cuda
