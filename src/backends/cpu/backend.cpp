#include "backends/cpu/backend.h"

#include <unistd.h>

#include <cstring>
#include <fstream>

#include "backends/cpu/executable.h"
#include "backends/cpu/loop.h"
#include "backends/cpu/memory.h"

namespace stoker::cpu {
namespace {

thread_local std::shared_ptr<runtime::Stream> chosen_stream;

std::string processor_model() {
  std::ifstream description("/proc/cpuinfo");
  for (std::string line; std::getline(description, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos)
      return line.substr(line.find(": ") + 2);
  }
  return "processor";
}

}  // namespace

Backend::Backend()
    : info_{"cpu", processor_model(), false,
            static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))},
      memory_({.device = info_.name,
               .total_bytes = info_.memory_bytes,
               .default_share = 1,
               .keeps_freed_blocks = false,
               .allocate = allocate_aligned,
               .release = [](std::span<void* const> blocks) {
                 for (void* block : blocks) std::free(block);
               }}) {}

void Backend::configure(int threads, std::string_view simd) {
  threads_ = threads;
  for (const SimdKernels& kernels : available_simd_kernels()) {
    if (kernels.name == simd) simd_ = &kernels;
  }
}

void Backend::upload(runtime::Buffer& to, std::size_t /*bytes*/, FunctionRef<void(void*)> fill) {
  fill(to.address());
}

void Backend::download(const runtime::Buffer& from, std::size_t bytes, void* to) {
  if (bytes > 0) std::memcpy(to, from.address(), bytes);
}

void Backend::copy(runtime::Buffer& to, const runtime::Buffer& from, std::size_t bytes) {
  download(from, bytes, to.address());
}

std::shared_ptr<runtime::Stream> Backend::stream() { return chosen_stream ? chosen_stream : default_stream_; }

void Backend::use(std::shared_ptr<runtime::Stream> stream) { chosen_stream = std::move(stream); }

bool Backend::claims(const ir::Node& composite) const {
  const ArraySpec& result = composite.results.empty() ? composite.spec : composite.results[0];
  return composite.op >= ir::Op::Attention && result.dtype == DType::Float32;
}

std::unique_ptr<runtime::Executable> Backend::load(const compiler::Plan& plan) {
  return std::make_unique<Executable>(plan, Machine{threads_, simd_});
}

std::unique_ptr<runtime::Loop> Backend::make_loop(runtime::BatchReader& reader) {
  return std::make_unique<Loop>(reader);
}

}  // namespace stoker::cpu
