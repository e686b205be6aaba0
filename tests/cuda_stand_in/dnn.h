// What the two parts of cuDNN's stand-in share.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cudnn.h>

#include "machine.h"

struct cudnnContext {  // NOLINT(readability-identifier-naming)
  CUcontext context;
  CUstream stream = nullptr;
};

namespace stand_in {

inline cudnnStatus_t status_of(const char* name, const std::function<void()>& body) {
  return call(name, body) == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

inline void with_elements(cudnnDataType_t type, const Range& range, const auto& use) {
  if (type == CUDNN_DATA_HALF) return use(static_cast<__half*>(range.use()));
  if (type == CUDNN_DATA_BFLOAT16) return use(static_cast<__nv_bfloat16*>(range.use()));
  use(static_cast<float*>(range.use()));
}

inline Range aligned_range(cudnnHandle_t handle, const void* data, std::size_t bytes) {
  require(live(handle).context == current_context(), CUDA_ERROR_INVALID_CONTEXT,
          "a handle is used in its own context");
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  require(address % 16 == 0, CUDA_ERROR_MISALIGNED_ADDRESS, "an array starts on 16 bytes");
  return {handle->context, address, bytes};
}

}  // namespace stand_in
