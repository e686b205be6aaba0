#include "backends/cuda/blas.h"

#include "graph/text.h"
#include "runtime/environment.h"
#include "stoker/error.h"

namespace stoker::cuda {
namespace {

constexpr int kDefaultMath = 0;
constexpr int kTf32Math = 3;
constexpr Result kAllocationFailed = 3;

float* floats_at(gpu::DevicePointer pointer) { return reinterpret_cast<float*>(address_of(pointer)); }

}  // namespace

void Blas::check(Result status, std::string_view action) const {
  if (status == kAllocationFailed) context_.check(kOutOfMemory, text("let cuBLAS ", action));
  if (status != 0)
    throw Error(text("cuBLAS on ", context_.name(), " could not ", action, ": status ", status,
                     ". `stoker doctor` shows which cuBLAS is in use."));
}

bool Blas::is_available() {
  const std::scoped_lock lock(mutex_);
  if (!api_) api_.emplace(major_);
  if (!api_->library) {
    runtime::warn(text("large matrix products run slower without cuBLAS: ", api_->library.problem(),
                       ". Run: pip install 'stoker[cuda", major_, "]'"));
    return false;
  }
  const Context::Guard guard(context_);
  if (handle_ == nullptr) check(api_->create(&handle_), "start");
  return true;
}

void Blas::multiply(const gpu::LibraryProduct& p) {
  const std::scoped_lock lock(mutex_);
  const Context::Guard guard(context_);
  // Setting the stream resets the workspace. With one of ours, cuBLAS allocates nothing while recorded.
  check(api_->set_stream(handle_, context_.stream(gpu::Queue::Compute)), "take a stream");
  check(api_->set_workspace(handle_, floats_at(p.scratch), gpu::kLibraryScratchBytes), "take a workspace");
  check(api_->set_math_mode(handle_, p.allows_tf32 ? kTf32Math : kDefaultMath), "set its precision");
  // cuBLAS is column-major, where our c = a b reads as c' = b' a'.
  const float one = 1;
  const float zero = 0;
  const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
  check(api_->multiply(handle_, p.b.is_transposed ? 1 : 0, p.a.is_transposed ? 1 : 0, narrow(p.columns),
                       narrow(p.rows), narrow(p.depth), &one, floats_at(p.b.data), narrow(p.b.leading_stride),
                       p.b.batch_stride, floats_at(p.a.data), narrow(p.a.leading_stride), p.a.batch_stride,
                       &zero, floats_at(p.c), narrow(p.columns), p.rows * p.columns, narrow(p.batches)),
        "multiply");
}

}  // namespace stoker::cuda
