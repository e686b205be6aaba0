// Compiles only if Stoker's declarations pass their arguments as NVIDIA's headers do.
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nccl.h>
#include <nvrtc.h>

#include "../cpp/signatures.h"
#include "backends/cuda/library_api.h"

namespace {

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
namespace nccl {
using Api = ours::NcclApi;
STOKER_NCCL_FUNCTIONS(STOKER_CHECK)
}  // namespace nccl
namespace blas {
using Api = ours::CublasApi;
STOKER_CUBLAS_FUNCTIONS(STOKER_CHECK)
}  // namespace blas
namespace dnn {
using Api = ours::CudnnApi;
STOKER_CUDNN_FUNCTIONS(STOKER_CHECK)
}  // namespace dnn

#define STOKER_CHECK_CONSTANT(name, theirs, number) static_assert(ours::name == (theirs), #theirs);
STOKER_LIBRARY_CONSTANTS(STOKER_CHECK_CONSTANT)
// The handle's attributes are deprecated, but older versions need them.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
STOKER_CUDNN_GRAPH_CONSTANTS(STOKER_CHECK_CONSTANT)
static_assert((ours::kBlasBias | ours::kBlasRelu) == CUBLASLT_EPILOGUE_RELU_BIAS);
static_assert(offsetof(ours::BlasSuggestion, scratch_bytes) ==
              offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
static_assert(offsetof(ours::BlasSuggestion, status) == offsetof(cublasLtMatmulHeuristicResult_t, state));

template <class... Theirs>
constexpr bool kLaidOutAsDnnSuggestion =
    ((offsetof(ours::DnnSuggestion, algorithm) == offsetof(Theirs, algo) &&
      offsetof(ours::DnnSuggestion, status) == offsetof(Theirs, status) &&
      offsetof(ours::DnnSuggestion, determinism) == offsetof(Theirs, determinism)) &&
     ...);
static_assert(kLaidOutAsDnnSuggestion<cudnnConvolutionFwdAlgoPerf_t, cudnnConvolutionBwdDataAlgoPerf_t,
                                      cudnnConvolutionBwdFilterAlgoPerf_t>);

static_assert(ours::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY &&
              ours::kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
static_assert(ours::kNoDevice == CUDA_ERROR_NO_DEVICE &&
              ours::kSystemDriverMismatch == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
static_assert(ours::kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(ours::kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(ours::kStreamNonBlocking == CU_STREAM_NON_BLOCKING &&
              ours::kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
static_assert(ours::kInvalidValue == CUDA_ERROR_INVALID_VALUE);
static_assert(ours::kPointerOnDevice == CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
static_assert(ours::kPointerIsManaged == CU_POINTER_ATTRIBUTE_IS_MANAGED);
static_assert(ours::kPointerCard == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(ours::kEventSleeps == CU_EVENT_BLOCKING_SYNC);
static_assert(ours::kCaptureThreadLocal == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(ours::kNotReady == CUDA_ERROR_NOT_READY && ours::kNcclSum == ncclSum);
static_assert(ours::kNcclInt32 == ncclInt32 && ours::kNcclInt64 == ncclInt64);
static_assert(ours::kNcclFloat32 == ncclFloat32 && ours::kNcclFloat64 == ncclFloat64);

}  // namespace
