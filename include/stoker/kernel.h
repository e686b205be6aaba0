// The user's own kernels, as operations. They run inside compiled programs and their CUDA graphs.
#pragma once

#include "stoker/control.h"

namespace stoker {

/// Each form takes a pointer to every input and then every result, dense and row-major, and then the
/// launch's arguments as 64-bit integers. Any may be left out.
struct UserKernel {
  std::string name;    ///< Of the kernel, in both sources.
  std::string cuda;    ///< CUDA C++ with a __global__ function.
  std::string opencl;  ///< OpenCL C with a __kernel function.
  std::function<void(std::span<void* const> arrays, std::span<const std::int64_t> arguments)> cpu;
};

struct Launch {
  std::vector<ArraySpec> results;
  std::int64_t threads = 1;  ///< On a GPU. They are rounded up to blocks of 256, in one dimension.
  std::vector<std::int64_t> arguments;
};

/// It has no gradient, unless with_gradient gives it one.
Arrays launch(const UserKernel& kernel, const Arrays& inputs, const Launch& how);

}  // namespace stoker
