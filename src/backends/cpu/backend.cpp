#include "backends/cpu/backend.h"

#include <cstring>

#include "backends/cpu/executable.h"
#include "backends/cpu/memory.h"

namespace stoker::cpu {

void Backend::configure(int threads, std::string_view simd) {
  threads_ = threads;
  for (const SimdKernels& kernels : available_simd_kernels()) {
    if (kernels.name == simd) simd_ = &kernels;
  }
}

std::shared_ptr<runtime::Buffer> Backend::allocate(std::size_t bytes) {
  return std::make_shared<HostBuffer>(bytes);
}

void Backend::upload(runtime::Buffer& to, std::size_t /*bytes*/, FunctionRef<void(void*)> fill) {
  fill(to.address());
}

void Backend::download(const runtime::Buffer& from, std::size_t bytes, void* to) {
  if (bytes > 0) std::memcpy(to, from.address(), bytes);
}

bool Backend::claims(const ir::Node& composite) const { return composite.spec.dtype == DType::Float32; }

std::unique_ptr<runtime::Executable> Backend::load(const compiler::Plan& plan) {
  return make_executable(plan, {threads_, simd_});
}

}  // namespace stoker::cpu
