// The backend for every GPU: one generator of kernels, over a thin driver.
#pragma once

#include <atomic>

#include "backends/gpu/driver.h"
#include "runtime/backend.h"
#include "runtime/lru_cache.h"

namespace stoker::gpu {

class Backend final : public runtime::Backend {
 public:
  explicit Backend(std::unique_ptr<Driver> driver);

  const DeviceInfo& info() const override { return driver_->info(); }
  runtime::MemoryPool& memory() override { return memory_; }
  void upload(runtime::Buffer& to, std::size_t bytes, FunctionRef<void(void*)> fill) override;
  void download(const runtime::Buffer& from, std::size_t bytes, void* to) override;
  void copy(runtime::Buffer& to, const runtime::Buffer& from, std::size_t bytes) override;
  void synchronize() override;
  void synchronize_with_others() override { driver_->finish_all(); }
  bool claims(const ir::Node& composite) const override;
  std::unique_ptr<runtime::Executable> load(const compiler::Plan& plan) override;
  std::unique_ptr<runtime::Loop> make_loop(runtime::BatchReader& reader) override;

  Driver& driver() const { return *driver_; }

  /// From memory, else from the disk cache, else from the compiler.
  std::shared_ptr<const Module> module_for(const std::string& source, int kernels);

  bool allows_tf32() const { return allows_tf32_; }
  void allow_tf32(bool allowed) { allows_tf32_ = allowed; }

 private:
  std::unique_ptr<Driver> driver_;
  runtime::MemoryPool memory_;
  LruCache<const Module> modules_;
  std::atomic<bool> allows_tf32_{false};
};

}  // namespace stoker::gpu
