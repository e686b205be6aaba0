#include "backends/gpu/backend.h"

#include "backends/gpu/loop.h"
#include "runtime/disk_cache.h"

namespace stoker::gpu {
namespace {

constexpr std::size_t kLoadedModules = 512;
/// The rest is for the driver, the display and other people.
constexpr double kDefaultShare = 0.9;

}  // namespace

Backend::Backend(std::unique_ptr<Driver> driver)
    : driver_(std::move(driver)),
      memory_({.device = info().name,
               .total_bytes = info().memory_bytes,
               .default_share = kDefaultShare,
               .keeps_freed_blocks = true,
               .allocate = [this](std::size_t bytes) { return driver_->allocate(bytes); },
               .release =
                   [this](std::span<void* const> blocks) {
                     synchronize();
                     for (void* block : blocks) driver_->release(block);
                   }}),
      modules_(kLoadedModules) {}

void Backend::upload(runtime::Buffer& to, std::size_t bytes, FunctionRef<void(void*)> fill) {
  const auto staged = std::make_unique_for_overwrite<std::byte[]>(bytes);
  fill(staged.get());
  driver_->write({to.address()}, staged.get(), bytes);
}

void Backend::download(const runtime::Buffer& from, std::size_t bytes, void* to) {
  driver_->read(to, {from.address()}, bytes);
}

void Backend::copy(runtime::Buffer& to, const runtime::Buffer& from, std::size_t bytes) {
  driver_->copy({to.address()}, {from.address()}, bytes);
}

void Backend::synchronize() { driver_->finish(Queue::Compute); }

bool Backend::claims(const ir::Node& composite) const {
  return has_attention_kernel(composite) || has_recurrence_kernel(composite);
}

std::unique_ptr<runtime::Executable> Backend::load(const compiler::Plan& plan) {
  return std::make_unique<Executable>(plan, *this);
}

std::unique_ptr<runtime::Loop> Backend::make_loop(runtime::BatchReader& reader) {
  return std::make_unique<Loop>(*this, reader);
}

std::shared_ptr<const Module> Backend::module_for(const std::string& source, int kernels) {
  return modules_.find_or_make(source, [&]() -> std::shared_ptr<const Module> {
    if (!driver_->has_float64() && source.find("f64", source.find(" idx;")) != std::string::npos) {
      throw NotImplementedError(text(info().name, " (", info().model,
                                     ") has no float64 arithmetic. Use float32, or the device 'cpu'."));
    }
    const std::string key = driver_->identity() + "\n" + source;
    if (const auto binary = runtime::read_cached(key)) {
      if (auto module = driver_->load(*binary, kernels)) return module;
    }
    auto module = driver_->compile(source, kernels);
    runtime::write_cached(key, module->binary());
    return module;
  });
}

}  // namespace stoker::gpu
