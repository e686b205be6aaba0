// cuBLASLt and cuDNN, for one card. Each is loaded when work is first large enough for it.
#pragma once

#include <optional>

#include "backends/cuda/context.h"
#include "backends/cuda/library_api.h"
#include "graph/text.h"

namespace stoker::cuda {

template <class Api>
class Library {
 public:
  Library(Context& context, int major) : context(context), major_(major) {}

  /// Its version. If it cannot be used, nothing, and a warning.
  std::optional<std::string> load() {
    const std::scoped_lock lock(mutex);
    if (!api) api.emplace(major_);
    const Context::Guard guard(context);
    const Result status = api->library && handle == nullptr ? api->create(&handle) : 0;
    if (api->library && status == 0) return text(Api::kName, " ", api->version());
    handle = nullptr;
    runtime::warn(text("large ", Api::kWork, " run slower without ", Api::kName, ": ",
                       api->library ? text(api->library.path(), " did not start (status ", status, ")")
                                    : api->library.problem(),
                       ". Run: pip install 'stoker[cuda", major_, "]'"));
    return std::nullopt;
  }

  void check(Result status, std::string_view action) const {
    if (status != 0)
      throw Error(text(Api::kName, " on ", context.name(), " could not ", action, ": status ", status,
                       ". `stoker doctor` shows which ", Api::kName, " is in use."));
  }

  Context& context;
  std::mutex mutex;  // streams and pointers are set call by call
  std::optional<Api> api;
  Handle handle = nullptr;

 private:
  int major_;
};

/// One of a library's descriptors.
using Descriptor = std::unique_ptr<void, Result (*)(Handle)>;

inline void* pointer_at(gpu::DevicePointer place) { return reinterpret_cast<void*>(address_of(place)); }

/// As `load`, which an old cuDNN also fails.
std::optional<std::string> load_for_attention(Library<CudnnApi>& dnn);

// Each is null if the library has no deterministic algorithm within that much scratch memory.
std::unique_ptr<gpu::LibraryCall> plan_product(Library<CublasApi>& blas, const gpu::LibraryProduct& product,
                                               std::int64_t most_scratch);
std::unique_ptr<gpu::LibraryCall> plan_convolution(Library<CudnnApi>& dnn,
                                                   const gpu::LibraryConvolution& convolution,
                                                   std::int64_t most_scratch);
std::unique_ptr<gpu::LibraryCall> plan_attention(Library<CudnnApi>& dnn,
                                                 const gpu::LibraryAttention& attention,
                                                 std::int64_t most_scratch);

}  // namespace stoker::cuda
