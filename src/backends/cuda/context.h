// A card's primary context, which CuPy and PyTorch use too, with Stoker's two streams on it.
#pragma once

#include <array>
#include <mutex>
#include <set>
#include <shared_mutex>

#include "backends/cuda/api.h"
#include "backends/gpu/driver.h"
#include "runtime/environment.h"

namespace stoker::cuda {

/// Retained at first use, since a context takes hundreds of megabytes of the card.
class Context {
 public:
  Context(const gpu::Driver& owner, const DriverApi& api, int device, std::string name)
      : owner_(owner), api_(api), device_(device), name_(std::move(name)) {}

  /// Makes the context current, and leaves the thread's own as it was afterwards.
  class Guard {
   public:
    explicit Guard(Context& context);
    ~Guard();
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

    const DriverApi* operator->() const { return &api_; }

   private:
    const DriverApi& api_;
  };

  const DriverApi& api() const { return api_; }
  const std::string& name() const { return name_; }
  int device() const { return device_; }
  Handle handle() { return open(), context_; }

  /// Lets copies from `peer` go straight across, where the cards are linked.
  void reach(Context& peer);

  /// While this thread records, Compute is the stream that it records from.
  Handle stream(gpu::Queue queue) const;
  static Handle& recording_stream();

  /// Waits for every library's streams. That is an error while any thread records, and spoils its graph.
  void synchronize();
  /// Holds `synchronize` back.
  std::shared_lock<std::shared_mutex> reserve_for_recording() { return std::shared_lock(recordings_); }

  void check(Result result, std::string_view action) const;

  /// For destructors: does `action` in the context, and ignores a device that has failed.
  void quietly(FunctionRef<void(const DriverApi&)> action) noexcept;

 private:
  void open();

  const gpu::Driver& owner_;
  const DriverApi& api_;
  int device_;
  std::string name_;
  std::mutex mutex_;
  std::shared_mutex recordings_;
  Handle context_ = nullptr;
  std::array<Handle, 2> streams_{};
  std::set<const Context*> reached_;
  runtime::ForkGuard fork_guard_;
};

inline Address address_of(gpu::DevicePointer pointer) {
  return reinterpret_cast<Address>(pointer.allocation) + pointer.offset;
}

}  // namespace stoker::cuda
