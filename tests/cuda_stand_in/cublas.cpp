// The cuBLASLt calls that Stoker makes.
#include <cublasLt.h>

#include <array>
#include <cstring>
#include <numeric>

#include "machine.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct cublasLtContext {
  CUcontext context;
};

namespace {

constexpr std::size_t kWorkspaceBytes = 4096;

struct Layout {
  cudaDataType type;
  std::int64_t rows, columns, leading;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;

  std::int64_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }

  Range range(CUcontext context, const void* data, std::uint64_t alignment) const {
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    require(address % alignment == 0, CUDA_ERROR_MISALIGNED_ADDRESS,
            "a matrix is as aligned as the heuristic was told");
    return {context, address,
            static_cast<std::size_t>(element_bytes() *
                                     ((batches - 1) * batch_stride + (columns - 1) * leading + rows))};
  }

  /// A batch's matrix as float32, after any transposition, with each run of the depth side by side.
  std::vector<float> read(const Range& range, int batch, bool depth_is_rows, bool rounds) const {
    std::vector<float> values(rows * columns);
    const auto* words = static_cast<const std::uint16_t*>(range.use());
    for (std::int64_t n = 0; n < rows * columns; ++n) {
      const std::int64_t at = batch * batch_stride + n / rows * leading + n % rows;
      const float value = type == CUDA_R_32F    ? reinterpret_cast<const float*>(words)[at]
                          : type == CUDA_R_16BF ? std::bit_cast<float>(std::uint32_t{words[at]} << 16)
                                                : __half2float(__half_raw{words[at]});
      values[depth_is_rows ? n : n % rows * columns + n / rows] = rounds ? to_tf32(value) : value;
    }
    return values;
  }
};

struct Product {
  cublasComputeType_t compute;
  std::int32_t transposes_a = CUBLAS_OP_N, transposes_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
};

struct Preference {
  std::uint64_t most_workspace = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

cublasStatus_t status_of(const char* name, const std::function<void()>& body) {
  return call(name, body) == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

template <class T, class Opaque>
cublasStatus_t make(const char* name, Opaque** handle, T object) {
  return status_of(name, [&] { *handle = reinterpret_cast<Opaque*>(create(object)); });
}

template <class T>
T& as(void* handle) {
  return live(static_cast<T*>(handle));
}

cublasStatus_t destroy(const void* handle) {
  return status_of("cublasLtDestroyDescriptor", [&] { retire(handle); });
}

template <class T>
void take(T& field, const void* value, std::size_t bytes) {
  require(bytes == sizeof(T), CUDA_ERROR_INVALID_VALUE,
          "an attribute has its stated size");  // NOLINT(bugprone-sizeof-expression)
  std::memcpy(static_cast<void*>(&field), value, bytes);
}

[[noreturn]] void unknown_attribute() {
  breach(CUDA_ERROR_NOT_SUPPORTED, "the stand-in knows that attribute");
}

void require_agreement(const Product& p, const Layout& a, const Layout& b, const Layout& c) {
  const auto [m, k] =
      p.transposes_a == CUBLAS_OP_T ? std::pair(a.columns, a.rows) : std::pair(a.rows, a.columns);
  const auto [depth, n] =
      p.transposes_b == CUBLAS_OP_T ? std::pair(b.columns, b.rows) : std::pair(b.rows, b.columns);
  require(m == c.rows && n == c.columns && k == depth && a.batches == c.batches && b.batches == c.batches,
          CUDA_ERROR_INVALID_VALUE, "the shapes of a product agree");
  require(
      a.type == b.type && c.type == CUDA_R_32F && (p.compute == CUBLAS_COMPUTE_32F || a.type == CUDA_R_32F),
      CUDA_ERROR_NOT_SUPPORTED, "the operands have one type, and only float32 may be TF32");
}

float finish(float sum, const Product& p) {
  if (machine().planned_failures.contains("library arithmetic")) return sum + 1;
  if ((p.epilogue & CUBLASLT_EPILOGUE_RELU) == 0) return sum;
  return machine().planned_failures.contains("lost NaN") ? std::fmax(sum, 0.0F) : sum < 0 ? 0 : sum;
}

}  // namespace

std::size_t cublasLtGetVersion() { return 1; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return status_of("cublasLtCreate", [&] {
    forbid_during_capture();
    *handle = create(cublasLtContext{current_context()});
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return scale == CUDA_R_32F ? make("cublasLtMatmulDescCreate", handle, Product{compute})
                             : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns, std::int64_t leading) {
  const Layout layout{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading};
  return leading >= layout.rows ? make("cublasLtMatrixLayoutCreate", handle, layout)
                                : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return make("cublasLtMatmulPreferenceCreate", handle, Preference{});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              std::size_t bytes) {
  return status_of("cublasLtMatmulDescSetAttribute", [&] {
    auto& product = as<Product>(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return take(product.transposes_a, value, bytes);
      case CUBLASLT_MATMUL_DESC_TRANSB: return take(product.transposes_b, value, bytes);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return take(product.epilogue, value, bytes);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return take(product.bias, value, bytes);
      default: unknown_attribute();
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                std::size_t bytes) {
  return status_of("cublasLtMatrixLayoutSetAttribute", [&] {
    switch (attribute) {
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return take(as<Layout>(handle).batches, value, bytes);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return take(as<Layout>(handle).batch_stride, value, bytes);
      default: unknown_attribute();
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  return status_of("cublasLtMatmulPreferenceSetAttribute", [&] {
    auto& preference = as<Preference>(handle);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return take(preference.most_workspace, value, bytes);
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      return take(preference.reductions, value, bytes);
    if (attribute < CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES ||
        attribute > CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)
      unknown_attribute();
    take(preference.alignments.at(attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value, bytes);
  });
}

/// An algorithm is the alignments that it relies on, and its workspace.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  return status_of("cublasLtMatmulAlgoGetHeuristic", [&] {
    const auto& [most_workspace, reductions, alignments] = as<Preference>(preference);
    require(live(handle).context == current_context() && wanted > 0, CUDA_ERROR_INVALID_CONTEXT,
            "a handle is used in its own context");
    require((reductions & CUBLASLT_REDUCTION_SCHEME_INPLACE) == 0, CUDA_ERROR_NOT_SUPPORTED,
            "no sum is made in place");
    require_agreement(as<Product>(product), as<Layout>(a), as<Layout>(b), as<Layout>(d));
    const std::size_t workspace = most_workspace >= kWorkspaceBytes ? kWorkspaceBytes : 0;
    results[0] = {
        {{alignments[0], alignments[1], alignments[3], workspace}}, workspace, CUBLAS_STATUS_SUCCESS};
    *count = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t described, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* /*c*/,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  return status_of("cublasLtMatmul", [&] {
    CUcontext context = live(handle).context;
    const auto p = as<Product>(described);
    const auto left = as<Layout>(a_layout);
    const auto right = as<Layout>(b_layout);
    const auto out = as<Layout>(d_layout);
    require(context == current_context(), CUDA_ERROR_INVALID_CONTEXT, "a handle is used in its own context");
    require(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
            CUDA_ERROR_NOT_SUPPORTED, "the stand-in does not scale");
    require(workspace_bytes >= algorithm->data[3], CUDA_ERROR_INVALID_VALUE,
            "the workspace is as large as was asked for");
    const bool has_bias = (p.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0;
    const Range x = left.range(context, a, algorithm->data[0]);
    const Range y = right.range(context, b, algorithm->data[1]);
    const Range z = out.range(context, d, algorithm->data[2]);
    const Range bias = has_bias ? Layout{CUDA_R_32F, out.rows, 1}.range(context, p.bias, 16) : z;
    const Range scratch =
        Layout{CUDA_R_32F, static_cast<std::int64_t>(workspace_bytes / 4), 1}.range(context, workspace, 256);
    if ((p.epilogue & CUBLASLT_EPILOGUE_RELU) != 0) count("fused ReLU");
    enqueue(stream, [=] {
      std::memset(scratch.use(), 0xFF, workspace_bytes);
      const bool rounds = p.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
      for (int batch = 0; batch < out.batches; ++batch) {
        const std::vector<float> rows = left.read(x, batch, p.transposes_a == CUBLAS_OP_T, rounds);
        const std::vector<float> columns = right.read(y, batch, p.transposes_b == CUBLAS_OP_N, rounds);
        const std::int64_t depth = std::ssize(rows) / out.rows;
        float* result = static_cast<float*>(z.use()) + batch * out.batch_stride;
        for (std::int64_t n = 0; n < out.rows * out.columns; ++n) {
          const float* row = rows.data() + n % out.rows * depth;
          const float sum =
              std::transform_reduce(row, row + depth, columns.data() + n / out.rows * depth, 0.0F);
          result[n / out.rows * out.leading + n % out.rows] =
              finish(sum + (has_bias ? static_cast<float*>(bias.use())[n % out.rows] : 0), p);
        }
      }
    });
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
