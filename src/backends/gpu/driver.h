// What the GPU backend needs from CUDA or OpenCL, for one device. Any thread may call it.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/function_ref.h"
#include "stoker/devices.h"
#include "stoker/error.h"

namespace stoker::gpu {

enum class Dialect : std::uint8_t { Cuda, OpenCl };

/// Every generated kernel runs in groups of this many threads.
inline constexpr int kBlockThreads = 256;

/// Work on a queue runs in order. All kernels use Compute, so memory that one has finished with can
/// go to the next without a wait.
enum class Queue : std::uint8_t { Compute, Transfer };

/// A place in device memory. OpenCL's allocations are handles, so the offset is kept apart.
struct DevicePointer {
  void* allocation = nullptr;
  std::size_t offset = 0;
};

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

/// The work that a queue held when the marker was made.
class Marker : public Resource {
 public:
  /// Sleeps, where finishing a queue may spin.
  virtual void wait() const = 0;
  virtual void hold_back(Queue queue) const = 0;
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

/// Row-major float32 c = a b, for a vendor's library.
struct LibraryProduct {
  struct Operand {
    DevicePointer data;
    bool is_transposed;
    std::int64_t leading_stride, batch_stride;
  };

  std::int64_t batches, rows, columns, depth;
  Operand a, b;
  DevicePointer c;
  DevicePointer scratch;
  bool allows_tf32;
};

inline constexpr std::int64_t kLibraryScratchBytes = 8 << 20;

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

  /// Has read `from` when it returns.
  virtual void write(DevicePointer to, const void* from, std::size_t bytes) = 0;
  /// Queued on Transfer. `from` is pinned, and must stay as it is until that work is done.
  virtual void write_pinned(DevicePointer to, const void* from, std::size_t bytes) = 0;
  /// Waits for Compute.
  virtual void read(void* to, DevicePointer from, std::size_t bytes) = 0;
  virtual void copy(DevicePointer to, DevicePointer from, std::size_t bytes) = 0;

  /// The kernels of `source` are named kernel_0, kernel_1, ...
  virtual std::unique_ptr<Module> compile(const std::string& source, int kernels) = 0;
  /// Null if the driver refuses the binary.
  virtual std::unique_ptr<Module> load(const std::string& binary, int kernels) = 0;

  virtual std::unique_ptr<Marker> mark(Queue queue) = 0;
  virtual void finish(Queue queue) = 0;
  /// Other libraries' queues too, where they share the context.
  virtual void finish_all() { finish(Queue::Compute); }

  /// Records, without running them, the launches and products that `work` queues. Null where the
  /// driver cannot record, and `work` is then not called.
  virtual std::unique_ptr<Recording> record(FunctionRef<void()> /*work*/) { return nullptr; }

  /// Whether `multiply` may be called. Asking loads the library.
  virtual bool has_product_library() { return false; }
  virtual void multiply(const LibraryProduct& /*product*/) {}
};

/// What a search for one kind of device turned up.
struct Survey {
  std::vector<std::unique_ptr<Driver>> drivers;
  std::vector<Finding> findings;
};

}  // namespace stoker::gpu
