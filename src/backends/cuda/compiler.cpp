#include "backends/cuda/compiler.h"

#include <algorithm>
#include <memory>

#include "backends/gpu/driver.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::cuda {
namespace {

void check_nvrtc(Result result, std::string_view action) {
  if (result != 0)
    throw Error(text("NVRTC could not ", action, ": error ", result,
                     ". `stoker doctor` shows which NVRTC is in use."));
}

std::string fetch(Handle program, Result (*size_of)(Handle, std::size_t*), Result (*read)(Handle, char*)) {
  std::size_t size = 0;
  check_nvrtc(size_of(program, &size), "size its output");
  std::string bytes(size, '\0');
  check_nvrtc(read(program, bytes.data()), "hand over its output");
  return bytes;
}

}  // namespace

Compiler::Compiler(int major) : api_(major), major_(major) {
  int minor = 0;
  int count = 0;
  if (!api_.library || api_.version(&major, &minor) != 0 || api_.architecture_count(&count) != 0) return;
  version_ = text(major, ".", minor);
  architectures_.resize(count);
  check_nvrtc(api_.architectures(architectures_.data()), "list its architectures");
}

bool Compiler::knows(int capability) const { return std::ranges::binary_search(architectures_, capability); }

std::vector<std::string> Compiler::options(int capability) const {
  const int nearest = *std::prev(std::ranges::upper_bound(architectures_, capability));
  // As on the CPU: no contraction, so that fusion keeps every bit, and denormals flushed.
  return {text("--gpu-architecture=", knows(capability) ? "sm_" : "compute_", nearest), "--fmad=false",
          "--ftz=true", "--disable-warnings"};
}

std::string Compiler::compile(const std::string& source, int capability) const {
  Handle program = nullptr;
  check_nvrtc(api_.create(&program, source.c_str(), "stoker.cu", 0, nullptr, nullptr), "take the source");
  const std::unique_ptr<Handle, Result (*)(Handle*)> owner(&program, api_.destroy);
  const std::vector<std::string> chosen = options(capability);
  std::vector<const char*> arguments;
  for (const std::string& option : chosen) arguments.push_back(option.c_str());
  if (api_.compile(program, static_cast<int>(arguments.size()), arguments.data()) != 0) {
    throw gpu::CompileError("NVRTC " + version_, text(fetch(program, api_.log_size, api_.log).c_str()));
  }
  return knows(capability) ? fetch(program, api_.cubin_size, api_.cubin)
                           : fetch(program, api_.ptx_size, api_.ptx);
}

}  // namespace stoker::cuda
