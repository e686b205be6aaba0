// cuBLAS, for one card. Loaded when a product is first large enough for it.
#pragma once

#include <optional>

#include "backends/cuda/context.h"

namespace stoker::cuda {

class Blas {
 public:
  Blas(Context& context, int major) : context_(context), major_(major) {}

  /// Warns if it is not.
  bool is_available();
  void multiply(const gpu::LibraryProduct& product);

 private:
  void check(Result status, std::string_view action) const;

  Context& context_;
  int major_;
  std::mutex mutex_;  // a handle's stream and workspace are set call by call
  std::optional<CublasApi> api_;
  Handle handle_ = nullptr;
};

inline Address address_of(gpu::DevicePointer pointer) {
  return reinterpret_cast<Address>(pointer.allocation) + pointer.offset;
}

}  // namespace stoker::cuda
