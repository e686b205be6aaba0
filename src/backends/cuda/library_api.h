// The parts of cuBLASLt and cuDNN that Stoker calls. tests/cuda_stand_in holds them against NVIDIA's headers.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cuda/api.h"

namespace stoker::cuda {

// (our name, NVIDIA's, the number)
#define STOKER_LIBRARY_CONSTANTS(X)                                   \
  X(kBlasAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED, 3)             \
  X(kBlasNotSupported, CUBLAS_STATUS_NOT_SUPPORTED, 15)               \
  X(kBlasFloat32, CUDA_R_32F, 0)                                      \
  X(kBlasFloat16, CUDA_R_16F, 2)                                      \
  X(kBlasBFloat16, CUDA_R_16BF, 14)                                   \
  X(kBlasExact, CUBLAS_COMPUTE_32F, 68)                               \
  X(kBlasTf32, CUBLAS_COMPUTE_32F_FAST_TF32, 77)                      \
  X(kBlasTransposed, CUBLAS_OP_T, 1)                                  \
  X(kBlasTransposesA, CUBLASLT_MATMUL_DESC_TRANSA, 3)                 \
  X(kBlasTransposesB, CUBLASLT_MATMUL_DESC_TRANSB, 4)                 \
  X(kBlasEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                  \
  X(kBlasBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)           \
  X(kBlasNoEpilogue, CUBLASLT_EPILOGUE_DEFAULT, 1)                    \
  X(kBlasRelu, CUBLASLT_EPILOGUE_RELU, 2)                             \
  X(kBlasBias, CUBLASLT_EPILOGUE_BIAS, 4)                             \
  X(kBlasBatches, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)              \
  X(kBlasBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  X(kBlasMostScratch, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)    \
  X(kBlasReductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)   \
  X(kBlasReducesInScratch, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2) \
  X(kBlasAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
  X(kBlasAlignmentOfB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6) \
  X(kBlasAlignmentOfC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7) \
  X(kBlasAlignmentOfD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8) \
  X(kDnnFloat32, CUDNN_DATA_FLOAT, 0)                                 \
  X(kDnnFloat16, CUDNN_DATA_HALF, 2)                                  \
  X(kDnnBFloat16, CUDNN_DATA_BFLOAT16, 9)                             \
  X(kDnnChannelsLast, CUDNN_TENSOR_NHWC, 1)                           \
  X(kDnnCrossCorrelation, CUDNN_CROSS_CORRELATION, 1)                 \
  X(kDnnTf32, CUDNN_DEFAULT_MATH, 0)                                  \
  X(kDnnTensorCores, CUDNN_TENSOR_OP_MATH, 1)                         \
  X(kDnnExact, CUDNN_FMA_MATH, 3)                                     \
  X(kDnnDeterministic, CUDNN_DETERMINISTIC, 1)                        \
  X(kDnnLastForwardProduct, CUDNN_CONVOLUTION_FWD_ALGO_GEMM, 2)       \
  X(kDnnLastInputProduct, CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, 1)       \
  X(kDnnLastKernelProduct, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, 1)

#define STOKER_DEFINE(name, theirs, number) inline constexpr int name = number;
STOKER_LIBRARY_CONSTANTS(STOKER_DEFINE)
#undef STOKER_DEFINE

struct BlasAlgorithm {
  std::array<std::uint64_t, 8> opaque;
};

struct BlasSuggestion {
  BlasAlgorithm algorithm;
  std::size_t scratch_bytes;
  Result status;
  float waves;
  std::array<int, 4> reserved;
};

struct DnnSuggestion {
  int algorithm;
  Result status;
  float milliseconds;
  std::size_t scratch_bytes;
  int determinism, math;
  std::array<int, 3> reserved;
};

#define STOKER_CUBLAS_FUNCTIONS(X)                                                                        \
  X(create, cublasLtCreate, Handle*)                                                                      \
  X(create_product, cublasLtMatmulDescCreate, Handle*, int, int)                                          \
  X(set_product, cublasLtMatmulDescSetAttribute, Handle, int, const void*, std::size_t)                   \
  X(destroy_product, cublasLtMatmulDescDestroy, Handle)                                                   \
  X(create_layout, cublasLtMatrixLayoutCreate, Handle*, int, std::uint64_t, std::uint64_t, std::int64_t)  \
  X(set_layout, cublasLtMatrixLayoutSetAttribute, Handle, int, const void*, std::size_t)                  \
  X(destroy_layout, cublasLtMatrixLayoutDestroy, Handle)                                                  \
  X(create_preference, cublasLtMatmulPreferenceCreate, Handle*)                                           \
  X(set_preference, cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, std::size_t)          \
  X(destroy_preference, cublasLtMatmulPreferenceDestroy, Handle)                                          \
  X(suggest, cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, \
    BlasSuggestion*, int*)                                                                                \
  X(multiply, cublasLtMatmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle,      \
    const void*, const void*, Handle, void*, Handle, const BlasAlgorithm*, void*, std::size_t, Handle)

// The three convolutions take their arguments alike: two operands, the convolution, and the result.
#define STOKER_CUDNN_CONVOLUTION(X, name, Name)                                                           \
  X(suggest_##name, cudnnGetConvolution##Name##Algorithm_v7, Handle, Handle, Handle, Handle, Handle, int, \
    int*, DnnSuggestion*)                                                                                 \
  X(size_##name, cudnnGetConvolution##Name##WorkspaceSize, Handle, Handle, Handle, Handle, Handle, int,   \
    std::size_t*)                                                                                         \
  X(run_##name, cudnnConvolution##Name, Handle, const void*, Handle, const void*, Handle, const void*,    \
    Handle, int, void*, std::size_t, const void*, Handle, void*)

#define STOKER_CUDNN_FUNCTIONS(X)                                                                     \
  X(create, cudnnCreate, Handle*)                                                                     \
  X(set_stream, cudnnSetStream, Handle, Handle)                                                       \
  X(create_images, cudnnCreateTensorDescriptor, Handle*)                                              \
  X(set_images, cudnnSetTensor4dDescriptor, Handle, int, int, int, int, int, int)                     \
  X(destroy_images, cudnnDestroyTensorDescriptor, Handle)                                             \
  X(create_kernel, cudnnCreateFilterDescriptor, Handle*)                                              \
  X(set_kernel, cudnnSetFilter4dDescriptor, Handle, int, int, int, int, int, int)                     \
  X(destroy_kernel, cudnnDestroyFilterDescriptor, Handle)                                             \
  X(create_convolution, cudnnCreateConvolutionDescriptor, Handle*)                                    \
  X(set_convolution, cudnnSetConvolution2dDescriptor, Handle, int, int, int, int, int, int, int, int) \
  X(set_math, cudnnSetConvolutionMathType, Handle, int)                                               \
  X(destroy_convolution, cudnnDestroyConvolutionDescriptor, Handle)                                   \
  STOKER_CUDNN_CONVOLUTION(X, forward, Forward)                                                       \
  STOKER_CUDNN_CONVOLUTION(X, input, BackwardData)                                                    \
  STOKER_CUDNN_CONVOLUTION(X, kernel, BackwardFilter)

#define STOKER_DECLARE(name, symbol, ...) Result (*name)(__VA_ARGS__) = nullptr;

struct CublasApi {
  static constexpr std::string_view kName = "cuBLAS", kWork = "matrix products";

  explicit CublasApi(int major);
  runtime::SharedLibrary library;
  STOKER_CUBLAS_FUNCTIONS(STOKER_DECLARE)
  std::size_t (*version)() = nullptr;
};

struct CudnnApi {
  static constexpr std::string_view kName = "cuDNN", kWork = "convolutions";

  explicit CudnnApi(int major);
  runtime::SharedLibrary library;
  STOKER_CUDNN_FUNCTIONS(STOKER_DECLARE)
  std::size_t (*version)() = nullptr;
};

#undef STOKER_DECLARE

}  // namespace stoker::cuda
