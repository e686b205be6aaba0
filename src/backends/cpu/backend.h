#pragma once

#include <atomic>

#include "backends/cpu/simd/kernels.h"
#include "runtime/backend.h"
#include "stoker/settings.h"

namespace stoker::cpu {

/// Work runs on the caller's thread and the pool's, and is done when `run` returns: handing a small
/// operation to another thread would cost more than doing it.
class Backend final : public runtime::Backend {
 public:
  Backend();

  /// Applies to plans loaded from now on.
  void configure(const Settings& settings);
  /// In FLOP/s, with every thread multiplying and adding in registers.
  double measure_peak() const;

  const DeviceInfo& info() const override { return info_; }
  runtime::MemoryPool& memory() override { return memory_; }
  void upload(runtime::Buffer& to, std::size_t bytes, FunctionRef<void(void*)> fill) override;
  void download(const runtime::Buffer& from, std::size_t bytes, void* to) override;
  void copy(runtime::Buffer& to, const runtime::Buffer& from, std::size_t bytes) override;
  std::shared_ptr<runtime::Stream> make_stream() override { return std::make_shared<runtime::Stream>(); }
  std::shared_ptr<runtime::Stream> default_stream() override { return default_stream_; }
  std::shared_ptr<runtime::Stream> stream() override;
  void use(std::shared_ptr<runtime::Stream> stream) override;
  void synchronize() override {}
  bool claims(const ir::Node& composite, const ir::Specs& inputs) const override;
  bool multiplies(DType narrow) const override;
  std::int64_t narrow_elements() const override;
  compiler::Abilities abilities() const override {
    return {.sparse_convolutions = true, .winograd = true, .sums_rows = true, .blocks_rows = true};
  }
  std::unique_ptr<runtime::Executable> load(const compiler::Plan& plan) override;
  std::unique_ptr<runtime::Loop> make_loop(runtime::BatchReader& reader) override;

 private:
  DeviceInfo info_;
  runtime::MemoryPool memory_;
  std::shared_ptr<runtime::Stream> default_stream_ = std::make_shared<runtime::Stream>();
  std::atomic<int> threads_{1}, threads_for_a_kernel_{1}, kernels_at_once_{1};
  std::atomic<const SimdKernels*> simd_{nullptr};
};

}  // namespace stoker::cpu
