// The cuBLAS calls that Stoker makes, with the types of cublas_api.h.
#include <bit>

#include "machine.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

namespace {

constexpr int kExecutionFailed = 13;
constexpr int kTf32Math = 3;

struct Handle {
  CUcontext context;
  CUstream stream = nullptr;
  bool has_workspace = false;
  int math_mode = 0;
};

int status_of(const char* name, const std::function<void()>& body) {
  return call(name, body) == CUDA_SUCCESS ? 0 : kExecutionFailed;
}

Handle& own(Handle* handle) {
  require(live(handle).context == current_context(), CUDA_ERROR_INVALID_CONTEXT,
          "a cuBLAS handle is used in the context that made it");
  return *handle;
}

/// A batch of column-major matrices, as `rows` x `columns` after any transposition.
struct Matrices {
  Range range;
  std::int64_t row_stride, column_stride, batch_stride;

  Matrices(CUcontext context, const float* data, int transposes, std::int64_t rows, std::int64_t columns,
           std::int64_t leading, std::int64_t batch_stride, int batches)
      : range(context, reinterpret_cast<std::uintptr_t>(data),
              sizeof(float) *
                  ((batches - 1) * batch_stride + ((transposes != 0 ? rows : columns) - 1) * leading +
                   (transposes != 0 ? columns : rows))),
        row_stride(transposes != 0 ? leading : 1),
        column_stride(transposes != 0 ? 1 : leading),
        batch_stride(batch_stride) {
    require(leading >= (transposes != 0 ? columns : rows), CUDA_ERROR_INVALID_VALUE,
            "a leading dimension covers a column");
  }
};

float to_tf32(float x) { return std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + 0x1000) & ~0x1FFFU); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cublasCreate_v2(Handle** handle) {
  return status_of("cublasCreate", [&] {
    forbid_during_capture();
    *handle = create(Handle{current_context()});
  });
}

int cublasSetStream_v2(Handle* handle, CUstream stream) {
  return status_of("cublasSetStream",
                   [&] { *handle = {own(handle).context, stream, false, handle->math_mode}; });
}

int cublasSetWorkspace_v2(Handle* handle, void* workspace, std::size_t bytes) {
  return status_of("cublasSetWorkspace", [&] {
    const auto address = reinterpret_cast<std::uintptr_t>(workspace);
    require(address % 256 == 0, CUDA_ERROR_INVALID_VALUE, "a workspace is aligned to 256 bytes");
    Range(own(handle).context, address, bytes).use();
    handle->has_workspace = true;
  });
}

int cublasSetMathMode(Handle* handle, int mode) {
  return status_of("cublasSetMathMode", [&] { own(handle).math_mode = mode; });
}

int cublasSgemmStridedBatched(Handle* handle, int transposes_a, int transposes_b, int m, int n, int k,
                              const float* alpha, const float* a, int lda, long long stride_a, const float* b,
                              int ldb, long long stride_b, const float* beta, float* c, int ldc,
                              long long stride_c, int batches) {
  return status_of("cublasSgemm", [&] {
    if (!own(handle).has_workspace) forbid_during_capture();
    const Matrices left(handle->context, a, transposes_a, m, k, lda, stride_a, batches);
    const Matrices right(handle->context, b, transposes_b, k, n, ldb, stride_b, batches);
    const Matrices result(handle->context, c, 0, m, n, ldc, stride_c, batches);
    enqueue(handle->stream, [=, scale = *alpha, kept = *beta, rounds = handle->math_mode == kTf32Math] {
      for (int batch = 0; batch < batches; ++batch) {
        const float* x = static_cast<float*>(left.range.use()) + batch * left.batch_stride;
        const float* y = static_cast<float*>(right.range.use()) + batch * right.batch_stride;
        float* z = static_cast<float*>(result.range.use()) + batch * result.batch_stride;
        for (std::int64_t element = 0; element < std::int64_t{m} * n; ++element) {
          const std::int64_t i = element % m;
          const std::int64_t j = element / m;
          float sum = 0;
          for (int p = 0; p < k; ++p) {
            const float u = x[i * left.row_stride + p * left.column_stride];
            const float v = y[p * right.row_stride + j * right.column_stride];
            sum += rounds ? to_tf32(u) * to_tf32(v) : u * v;
          }
          z[i + j * ldc] = scale * sum + (kept != 0 ? kept * z[i + j * ldc] : 0);
        }
      }
    });
  });
}
}
// NOLINTEND(readability-identifier-naming)
