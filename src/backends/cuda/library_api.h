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

// Of the graph API: the types of values, then each kind of descriptor with its attributes.
#define STOKER_CUDNN_GRAPH_CONSTANTS(X)                                  \
  X(kDnnInt32, CUDNN_DATA_INT32, 4)                                      \
  X(kDnnBool, CUDNN_DATA_BOOLEAN, 11)                                    \
  X(kDnnAHandle, CUDNN_TYPE_HANDLE, 0)                                   \
  X(kDnnADataType, CUDNN_TYPE_DATA_TYPE, 1)                              \
  X(kDnnABool, CUDNN_TYPE_BOOLEAN, 2)                                    \
  X(kDnnAnInt64, CUDNN_TYPE_INT64, 3)                                    \
  X(kDnnAPointer, CUDNN_TYPE_VOID_PTR, 6)                                \
  X(kDnnAHeuristicMode, CUDNN_TYPE_HEUR_MODE, 8)                         \
  X(kDnnANote, CUDNN_TYPE_NUMERICAL_NOTE, 11)                            \
  X(kDnnAPointwiseMode, CUDNN_TYPE_POINTWISE_MODE, 14)                   \
  X(kDnnANode, CUDNN_TYPE_BACKEND_DESCRIPTOR, 15)                        \
  X(kDnnAReductionMode, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 18)          \
  X(kDnnTensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR, 17)                     \
  X(kDnnTensorId, CUDNN_ATTR_TENSOR_UNIQUE_ID, 906)                      \
  X(kDnnTensorType, CUDNN_ATTR_TENSOR_DATA_TYPE, 901)                    \
  X(kDnnTensorAlignment, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 900)          \
  X(kDnnTensorShape, CUDNN_ATTR_TENSOR_DIMENSIONS, 902)                  \
  X(kDnnTensorStrides, CUDNN_ATTR_TENSOR_STRIDES, 903)                   \
  X(kDnnTensorIsVirtual, CUDNN_ATTR_TENSOR_IS_VIRTUAL, 907)              \
  X(kDnnTensorIsByValue, CUDNN_ATTR_TENSOR_IS_BY_VALUE, 908)             \
  X(kDnnMatmul, CUDNN_BACKEND_MATMUL_DESCRIPTOR, 18)                     \
  X(kDnnMatmulType, CUDNN_ATTR_MATMUL_COMP_TYPE, 1500)                   \
  X(kDnnMatmulOp, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, 19)         \
  X(kDnnMatmulHow, CUDNN_ATTR_OPERATION_MATMUL_DESC, 1523)               \
  X(kDnnMatmulA, CUDNN_ATTR_OPERATION_MATMUL_ADESC, 1520)                \
  X(kDnnMatmulB, CUDNN_ATTR_OPERATION_MATMUL_BDESC, 1521)                \
  X(kDnnMatmulC, CUDNN_ATTR_OPERATION_MATMUL_CDESC, 1522)                \
  X(kDnnPointwise, CUDNN_BACKEND_POINTWISE_DESCRIPTOR, 0)                \
  X(kDnnPointwiseMode, CUDNN_ATTR_POINTWISE_MODE, 0)                     \
  X(kDnnPointwiseType, CUDNN_ATTR_POINTWISE_MATH_PREC, 1)                \
  X(kDnnPointwiseAxis, CUDNN_ATTR_POINTWISE_AXIS, 9)                     \
  X(kDnnPointwiseOp, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, 13)   \
  X(kDnnPointwiseHow, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, 750) \
  X(kDnnPointwiseX, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, 751)           \
  X(kDnnPointwiseB, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, 752)           \
  X(kDnnPointwiseT, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, 758)           \
  X(kDnnPointwiseY, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, 753)           \
  X(kDnnAdd, CUDNN_POINTWISE_ADD, 0)                                     \
  X(kDnnSubtract, CUDNN_POINTWISE_SUB, 9)                                \
  X(kDnnMultiply, CUDNN_POINTWISE_MUL, 1)                                \
  X(kDnnDivide, CUDNN_POINTWISE_DIV, 6)                                  \
  X(kDnnExp, CUDNN_POINTWISE_EXP, 13)                                    \
  X(kDnnLog, CUDNN_POINTWISE_LOG, 15)                                    \
  X(kDnnIndex, CUDNN_POINTWISE_GEN_INDEX, 501)                           \
  X(kDnnAtLeast, CUDNN_POINTWISE_CMP_GE, 303)                            \
  X(kDnnSelect, CUDNN_POINTWISE_BINARY_SELECT, 601)                      \
  X(kDnnReduction, CUDNN_BACKEND_REDUCTION_DESCRIPTOR, 21)               \
  X(kDnnReductionMode, CUDNN_ATTR_REDUCTION_OPERATOR, 1600)              \
  X(kDnnReductionType, CUDNN_ATTR_REDUCTION_COMP_TYPE, 1601)             \
  X(kDnnReductionOp, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR, 22)   \
  X(kDnnReductionHow, CUDNN_ATTR_OPERATION_REDUCTION_DESC, 1612)         \
  X(kDnnReductionX, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, 1610)          \
  X(kDnnReductionY, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, 1611)          \
  X(kDnnSum, CUDNN_REDUCE_TENSOR_ADD, 0)                                 \
  X(kDnnMaximum, CUDNN_REDUCE_TENSOR_MAX, 3)                             \
  X(kDnnReshapeOp, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR, 31)       \
  X(kDnnReshapeX, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, 2200)              \
  X(kDnnReshapeY, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, 2201)              \
  X(kDnnGraph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)              \
  X(kDnnGraphHandle, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, 800)              \
  X(kDnnGraphOperations, CUDNN_ATTR_OPERATIONGRAPH_OPS, 801)             \
  X(kDnnHeuristic, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, 4)               \
  X(kDnnHeuristicGraph, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, 201)      \
  X(kDnnHeuristicMode, CUDNN_ATTR_ENGINEHEUR_MODE, 200)                  \
  X(kDnnHeuristicResults, CUDNN_ATTR_ENGINEHEUR_RESULTS, 202)            \
  X(kDnnEstimates, CUDNN_HEUR_MODE_A, 3)                                 \
  X(kDnnConfiguration, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 3)            \
  X(kDnnConfigurationEngine, CUDNN_ATTR_ENGINECFG_ENGINE, 300)           \
  X(kDnnEngine, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 2)                      \
  X(kDnnEngineNotes, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, 1303)             \
  X(kDnnNondeterministic, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 4)      \
  X(kDnnPlan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)                \
  X(kDnnPlanHandle, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, 400)               \
  X(kDnnPlanConfiguration, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401) \
  X(kDnnPlanScratch, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402)      \
  X(kDnnArguments, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, 16)            \
  X(kDnnArgumentIds, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)           \
  X(kDnnArgumentPointers, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, 1001)   \
  X(kDnnArgumentScratch, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, 1003)

#define STOKER_DEFINE(name, theirs, number) inline constexpr int name = number;
STOKER_LIBRARY_CONSTANTS(STOKER_DEFINE)
STOKER_CUDNN_GRAPH_CONSTANTS(STOKER_DEFINE)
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
  X(create_node, cudnnBackendCreateDescriptor, int, Handle*)                                          \
  X(set_node, cudnnBackendSetAttribute, Handle, int, int, std::int64_t, const void*)                  \
  X(finish_node, cudnnBackendFinalize, Handle)                                                        \
  X(get_node, cudnnBackendGetAttribute, Handle, int, int, std::int64_t, std::int64_t*, void*)         \
  X(destroy_node, cudnnBackendDestroyDescriptor, Handle)                                              \
  X(run_plan, cudnnBackendExecute, Handle, Handle, Handle)                                            \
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
  static constexpr std::string_view kName = "cuDNN", kWork = "convolutions and attention";

  explicit CudnnApi(int major);
  runtime::SharedLibrary library;
  STOKER_CUDNN_FUNCTIONS(STOKER_DECLARE)
  std::size_t (*version)() = nullptr;
};

#undef STOKER_DECLARE

}  // namespace stoker::cuda
