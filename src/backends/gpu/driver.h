// What the GPU backend needs from CUDA or OpenCL, for one device. Any thread may call it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "backends/gpu/library.h"
#include "runtime/function_ref.h"
#include "runtime/profile.h"
#include "runtime/stream.h"
#include "stoker/devices.h"
#include "stoker/error.h"

namespace stoker::gpu {

enum class Dialect : std::uint8_t { Cuda, OpenCl };

/// Every generated kernel runs in groups of this many threads.
inline constexpr int kBlockThreads = 256;

/// Work on a queue runs in order. Compute is whichever queue the calling thread has chosen.
enum class Queue : std::uint8_t { Compute, Transfer };

using DevicePointer = ir::Place;
using runtime::Event;

class CompileError : public Error {
 public:
  CompileError(const std::string& compiler, const std::string& log)
      : Error(compiler + " could not compile a kernel. Use STOKER_DEVICE=cpu meanwhile, and report this:\n" +
              log),
        log_bytes_(log.size()) {}

  std::string_view log() const {
    const std::string_view message = what();
    return message.substr(message.size() - log_bytes_);
  }

 private:
  std::size_t log_bytes_;
};

/// Something that the driver made and must destroy.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};

class Module : public Resource {
 public:
  /// Queues the module's kernel number `kernel`.
  virtual void launch(int kernel, std::int64_t blocks, std::span<void* const> allocations) const = 0;
  /// What Driver::load takes.
  virtual std::string binary() const = 0;
};

class Recording : public Resource {
 public:
  virtual void replay() const = 0;
};

/// Host memory that the device can read while the host goes on.
class PinnedMemory : public Resource {
 public:
  virtual std::byte* data() const = 0;
};

/// For the host's waits in a profile.
inline const runtime::Site kDeviceAtWork{runtime::Activity::Await, "the device"};

/// Devices that can sum arrays among themselves.
class Ring : public Resource {
 public:
  struct Part {
    DevicePointer values, sums;
  };

  /// Queued on each device's Transfer. The dtype is an int or a float of 32 or 64 bits.
  virtual void sum(std::span<const Part> parts, DType dtype, std::int64_t count) = 0;
};

/// What the processes of a job can do together. Each must make the same calls.
struct Ranks {
  int rank, count;
  FunctionRef<bool(bool)> all;
  FunctionRef<void(void* data, std::size_t bytes)> take_from_first;
};

class Driver : public Resource {
 public:
  virtual const DeviceInfo& info() const = 0;
  virtual Dialect dialect() const = 0;
  virtual bool has_float64() const = 0;
  /// Names the device, compiler and options: a binary is good only for an equal one.
  virtual std::string identity() const = 0;

  /// Null if the device has no room.
  virtual void* allocate(std::size_t bytes) = 0;
  /// No queued work may still use it.
  virtual void release(void* allocation) = 0;
  /// The largest allocation that would succeed now, as far as the driver can tell.
  virtual std::size_t room() = 0;
  virtual std::unique_ptr<PinnedMemory> allocate_pinned(std::size_t bytes) = 0;
  /// Throws unless another library's `address` is on this device, where our kernels can read it.
  virtual void require_own(const void* /*address*/) {}

  /// Has read `from` when it returns.
  virtual void write(DevicePointer to, const void* from, std::size_t bytes) = 0;
  /// Queued on Transfer. `from` is pinned, and must stay as it is until that work is done.
  virtual void write_pinned(DevicePointer to, const void* from, std::size_t bytes) = 0;
  /// Waits for Compute.
  virtual void read(void* to, DevicePointer from, std::size_t bytes) = 0;
  /// Queued on Transfer, into pinned memory.
  virtual void read_pinned(void* to, DevicePointer from, std::size_t bytes) = 0;
  virtual void copy(DevicePointer to, DevicePointer from, std::size_t bytes) = 0;
  virtual bool can_copy_from(const Driver& /*peer*/) const { return false; }
  virtual void copy_from_peer(DevicePointer /*to*/, Driver& /*peer*/, DevicePointer /*from*/,
                              std::size_t /*bytes*/) {}
  /// `drivers` are distinct, and this is the first. Null where only the host can sum for them.
  virtual std::unique_ptr<Ring> make_ring(std::span<Driver* const> /*drivers*/) { return nullptr; }
  /// With a device of this kind in each other rank. It is null in all of them, or in none.
  virtual std::unique_ptr<Ring> join_ring(const Ranks& /*ranks*/) { return nullptr; }

  /// The kernels of `source` are named kernel_0, kernel_1, ...
  virtual std::unique_ptr<Module> compile(const std::string& source, int kernels) = 0;
  /// Null if the driver refuses the binary.
  virtual std::unique_ptr<Module> load(const std::string& binary, int kernels) = 0;

  virtual void* create_queue() = 0;
  /// Its work still gets done.
  virtual void destroy_queue(void* queue) noexcept = 0;
  virtual void* default_queue() = 0;
  /// This thread's Compute: one from create_queue, or null for the default.
  void*& chosen_queue() const;

  std::unique_ptr<Event> mark(Queue queue, bool is_timed = false) { return make_event(queue, is_timed); }
  /// Makes the queue's later work wait for `event`. The host waits instead for one that the device cannot
  /// see.
  virtual void wait_for_event(Queue queue, const Event& event) = 0;
  /// Whether Transfer and Compute may be at different parts of one allocation, while either writes.
  virtual bool can_split_allocations() const = 0;
  /// Has the device start on what Compute holds.
  virtual void flush() {}
  virtual bool is_idle() = 0;
  virtual void finish(Queue queue) = 0;
  /// Other libraries' queues, where they share the context.
  virtual void finish_others() {}

  /// Records, without running them, the launches and products that `work` queues. Null where the
  /// driver cannot record, and `work` is then not called.
  virtual std::unique_ptr<Recording> record(FunctionRef<void()> /*work*/) { return nullptr; }

  /// Whether kernels may call warp_mma, on TF32.
  virtual bool has_tensor_cores() const { return false; }
  /// Its name and version, or nothing if it is not to be had. Only then may it be asked for a plan.
  virtual std::optional<std::string> load_library(Library /*library*/) { return std::nullopt; }
  // Each is null if the library has no algorithm within `most_scratch` bytes.
  virtual std::unique_ptr<LibraryCall> plan(const LibraryProduct& /*product*/,
                                            std::int64_t /*most_scratch*/) {
    return nullptr;
  }
  virtual std::unique_ptr<LibraryCall> plan(const LibraryConvolution& /*convolution*/,
                                            std::int64_t /*most_scratch*/) {
    return nullptr;
  }
  virtual std::unique_ptr<LibraryCall> plan(const LibraryAttention& /*attention*/,
                                            std::int64_t /*most_scratch*/) {
    return nullptr;
  }

 private:
  virtual std::unique_ptr<Event> make_event(Queue queue, bool is_timed) = 0;
};

/// Chooses this thread's Compute while it lives.
class QueueScope {
 public:
  QueueScope(const Driver& driver, void* queue)
      : chosen_(driver.chosen_queue()), outer_(std::exchange(chosen_, queue)) {}
  ~QueueScope() { chosen_ = outer_; }
  QueueScope(const QueueScope&) = delete;
  QueueScope& operator=(const QueueScope&) = delete;

 private:
  void*& chosen_;
  void* outer_;
};

/// What a search for one kind of device turned up.
struct Discovery {
  std::vector<std::unique_ptr<Driver>> drivers;
  std::vector<Finding> findings;
};

}  // namespace stoker::gpu
