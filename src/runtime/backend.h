// What a device must provide. It receives whole plans, never single operations.
#pragma once

#include <memory>
#include <span>

#include "compile/plan.h"
#include "runtime/function_ref.h"
#include "runtime/loop.h"
#include "runtime/memory_pool.h"
#include "stoker/devices.h"
#include "stoker/error.h"

namespace stoker::runtime {

/// A plan's bindings, with the workspace in place of the arena.
using Bindings = std::span<void* const>;

/// A plan made ready for a device. It holds no state, so threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// The arena, and whatever else the kernels need.
  virtual std::size_t workspace_bytes() const = 0;

  /// A run that throws has overwritten no parameter.
  virtual void run(Bindings bindings) const = 0;
  /// The same, but a device need not wait for the checks. Null if they have passed.
  virtual std::shared_ptr<PendingCheck> queue(Bindings bindings) const { return run(bindings), nullptr; }

  /// The code that was generated for it, if any.
  virtual std::string source() const { return {}; }
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;

  virtual MemoryPool& memory() = 0;
  std::shared_ptr<Buffer> allocate(std::size_t bytes) { return memory().allocate(bytes); }
  /// Lets `fill` write the buffer's first `bytes` through a host pointer.
  virtual void upload(Buffer& to, std::size_t bytes, FunctionRef<void(void*)> fill) = 0;
  /// Waits for the work that writes `from`.
  virtual void download(const Buffer& from, std::size_t bytes, void* to) = 0;
  virtual void copy(Buffer& to, const Buffer& from, std::size_t bytes) = 0;
  /// Queues a copy from another device. False if it would have to go through the host.
  virtual bool copy_from_peer(Buffer& /*to*/, Backend& /*peer*/, const Buffer& /*from*/,
                              std::size_t /*bytes*/) {
    return false;
  }

  virtual std::shared_ptr<Stream> make_stream() = 0;
  virtual std::shared_ptr<Stream> default_stream() = 0;
  /// The one that this thread's work goes to.
  virtual std::shared_ptr<Stream> stream() = 0;
  virtual void use(std::shared_ptr<Stream> stream) = 0;
  /// The address of `buffer`, for work that this thread is about to queue.
  virtual void* bind(const Buffer& buffer, bool /*writes*/) { return buffer.address(); }
  /// Waits for every stream.
  virtual void synchronize() = 0;
  /// Waits for other libraries' work on the device too.
  virtual void synchronize_with_others() { synchronize(); }

  // See compiler::Options for these four.
  virtual bool claims(const ir::Node& composite, const ir::Specs& inputs) const = 0;
  virtual bool multiplies(DType /*narrow*/) const { return false; }
  virtual std::int64_t narrow_elements() const { return 0; }
  virtual compiler::Abilities abilities() const { return {}; }

  virtual std::unique_ptr<Executable> load(const compiler::Plan& plan) = 0;
  /// `reader` must outlive the loop.
  virtual std::unique_ptr<Loop> make_loop(BatchReader& reader) = 0;
};

/// What a CheckIndex throws. The step loop rewords it with the row of the data set.
class IndexCheckError : public OutOfRangeError {
 public:
  IndexCheckError(const ir::Node& check, std::int64_t position, double value);

  /// The extent of the checked array's first axis, and the bad value's place on it.
  std::int64_t rows() const { return rows_; }
  std::int64_t row() const { return row_; }
  OutOfRangeError in_data_row(std::int64_t row) const;

 private:
  struct Words {
    std::string subject, complaint;
  };
  IndexCheckError(Words words, const Shape& shape, std::int64_t position);

  std::shared_ptr<const Words> words_;
  std::int64_t rows_;
  std::int64_t row_;
};

}  // namespace stoker::runtime
