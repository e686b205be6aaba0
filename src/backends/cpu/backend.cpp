#include "backends/cpu/backend.h"

#include <unistd.h>

#include <chrono>
#include <cstring>
#include <fstream>
#include <numeric>

#include "backends/cpu/executable.h"
#include "backends/cpu/loop.h"
#include "backends/cpu/memory.h"
#include "graph/composite.h"
#include "graph/composites/attention.h"
#include "runtime/thread_pool.h"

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

void Backend::configure(const Settings& settings) {
  const auto bounded = [&](int most) {
    return most == 0 ? *settings.threads : std::min(most, *settings.threads);
  };
  threads_ = *settings.threads;
  threads_for_a_kernel_ = bounded(*settings.intra_op_threads);
  kernels_at_once_ = bounded(*settings.inter_op_threads);
  for (const SimdKernels& kernels : available_simd_kernels()) {
    if (kernels.name == settings.simd) simd_ = &kernels;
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

bool Backend::claims(const ir::Node& composite, const ir::Specs& inputs) const {
  if (composite.op == ir::Op::SparseEntries) return true;
  if (!ir::is_all_float32(composite, inputs)) return false;
  switch (composite.op) {
    case ir::Op::Attention:
    case ir::Op::AttentionGradient: return ir::AttentionDims(composite, inputs).is_plain();
    case ir::Op::Recurrence:
    case ir::Op::RecurrenceGradient:
    case ir::Op::Softmax:
    case ir::Op::LogSoftmax:
    case ir::Op::SparseCrossEntropy: return true;
    default: return false;
  }
}

bool Backend::multiplies(DType narrow) const {
  return (narrow == DType::BFloat16 && simd_.load()->narrow().bf16 != nullptr) ||
         (narrow == DType::Int8 && simd_.load()->narrow().i8 != nullptr);
}

std::int64_t Backend::narrow_elements() const {
  constexpr std::int64_t kElementsForAThread = 1024;
  if (kernels_at_once_ == 1) return 0;
  return 2 * threads_for_a_kernel_ <= threads_ ? std::numeric_limits<std::int64_t>::max()
                                               : threads_ * kElementsForAThread;
}

double Backend::measure_peak() const {
  constexpr int kRounds = 10;
  constexpr std::int64_t kTurns = 1 << 18;
  std::vector<double> best(threads_);
  runtime::run_team(static_cast<int>(best.size()), [&](const runtime::TeamMember& me) {
    for (int round = 0; round < kRounds; ++round) {
      me.barrier();
      const auto start = std::chrono::steady_clock::now();
      const double flops = simd_.load()->gemm->spin(kTurns);
      best[me.index()] =
          std::max(best[me.index()],
                   flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  });
  return std::reduce(best.begin(), best.end());
}

std::unique_ptr<runtime::Executable> Backend::load(const compiler::Plan& plan) {
  return std::make_unique<Executable>(plan,
                                      Machine{threads_for_a_kernel_, simd_, threads_, kernels_at_once_});
}

std::unique_ptr<runtime::Loop> Backend::make_loop(runtime::BatchReader& reader) {
  return std::make_unique<Loop>(reader);
}

}  // namespace stoker::cpu
