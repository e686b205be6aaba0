// Compiles only if Stoker's declarations pass their arguments as NVIDIA's headers do.
#include <cuda.h>
#include <nvrtc.h>

#include <type_traits>

#include "backends/cuda/api.h"

namespace {

template <class Ours, class Theirs>
constexpr bool passes_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    // A handle is opaque. Any other pointer must point to alike things.
    if constexpr (std::is_void_v<std::remove_pointer_t<Ours>>) {
      return true;
    } else {
      return passes_alike<std::remove_cv_t<std::remove_pointer_t<Ours>>,
                          std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
    }
  } else {
    return !std::is_pointer_v<Ours> && !std::is_pointer_v<Theirs> && sizeof(Ours) == sizeof(Theirs);
  }
}

template <class... Ours, class Result, class... Theirs>
constexpr bool matches(int (*)(Ours...), Result (*)(Theirs...)) {
  return sizeof(Result) == sizeof(int) && (passes_alike<Ours, Theirs>() && ...);
}

namespace ours = stoker::cuda;

#define STOKER_CHECK(name, symbol, ...) \
  static_assert(matches(decltype(Api::name)(), decltype (&(symbol))()), #symbol);
namespace driver {
using Api = ours::DriverApi;
STOKER_CUDA_DRIVER_FUNCTIONS(STOKER_CHECK)
}  // namespace driver
namespace nvrtc {
using Api = ours::NvrtcApi;
STOKER_NVRTC_FUNCTIONS(STOKER_CHECK)
}  // namespace nvrtc

static_assert(ours::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY &&
              ours::kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(ours::kNoDevice == CUDA_ERROR_NO_DEVICE &&
              ours::kSystemDriverMismatch == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
static_assert(ours::kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(ours::kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(ours::kStreamNonBlocking == CU_STREAM_NON_BLOCKING &&
              ours::kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
static_assert(ours::kEventSleeps == CU_EVENT_BLOCKING_SYNC);
static_assert(ours::kCaptureThreadLocal == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);

}  // namespace
