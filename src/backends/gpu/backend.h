// The backend for every GPU: one generator of kernels, over a thin driver.
#pragma once

#include "backends/gpu/stream.h"
#include "backends/gpu/trials.h"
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
  bool copy_from_peer(runtime::Buffer& to, runtime::Backend& peer, const runtime::Buffer& from,
                      std::size_t bytes) override;
  std::shared_ptr<runtime::Stream> make_stream() override;
  std::shared_ptr<runtime::Stream> default_stream() override { return default_stream_; }
  std::shared_ptr<runtime::Stream> stream() override { return own_stream(); }
  void use(std::shared_ptr<runtime::Stream> stream) override;
  void* bind(const runtime::Buffer& buffer, bool writes) override;
  void synchronize() override;
  void synchronize_with_others() override;
  bool claims(const ir::Node& composite, const ir::Specs& inputs) const override;
  bool multiplies(DType narrow) const override;
  compiler::Abilities abilities() const override;
  std::unique_ptr<runtime::Executable> load(const compiler::Plan& plan) override;
  std::unique_ptr<runtime::Loop> make_loop(runtime::BatchReader& reader) override;

  Driver& driver() const { return *driver_; }
  std::shared_ptr<Stream> own_stream() const;
  /// Throws the first failure of a check on any stream that nobody has been told of.
  void report();
  Stopwatch& transfers() { return transfers_; }
  void flush_times();

  /// From memory, else from the disk cache, else from the compiler.
  std::shared_ptr<const Module> module_for(const std::string& source, int kernels);

  /// As the driver's, but remembered: the library compiles each, and a model's layers often share one.
  std::shared_ptr<LibraryCall> plan(const LibraryAttention& attention, std::int64_t most_scratch);

  Trials& trials() { return trials_; }

 private:
  std::vector<std::shared_ptr<Stream>> live_streams();
  /// Waits for the device before it destroys `code`.
  template <class T>
  std::shared_ptr<T> kept_while_queued(std::unique_ptr<T> code);

  std::unique_ptr<Driver> driver_;
  std::shared_ptr<Stream> default_stream_;
  Stopwatch transfers_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Stream>> other_streams_;
  runtime::MemoryPool memory_;
  LruCache<const Module> modules_;
  LruCache<LibraryCall> library_calls_;
  Trials trials_{*this};
};

/// Null for the CPU.
inline Driver* driver_of(runtime::Backend& backend) {
  const auto* gpu = dynamic_cast<Backend*>(&backend);
  return gpu != nullptr ? &gpu->driver() : nullptr;
}

}  // namespace stoker::gpu
