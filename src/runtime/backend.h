// What a device must provide. It receives whole plans, never single operations.
#pragma once

#include <memory>
#include <span>

#include "compile/plan.h"
#include "runtime/function_ref.h"
#include "stoker/error.h"

namespace stoker::runtime {

/// Memory on a device. Only the backend that allocated it may look behind the address.
class Buffer {
 public:
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  void* address() const { return address_; }

 protected:
  explicit Buffer(void* address) : address_(address) {}

 private:
  void* address_;
};

/// A plan's bindings, with the workspace in place of the arena.
using Bindings = std::span<void* const>;

/// Host work that fills a run's inputs, in `parts` that may run side by side.
using Prologue = FunctionRef<void(int part, int parts)>;

/// A plan made ready for a device. It holds no state, so threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// The arena, and whatever else the kernels need.
  virtual std::size_t workspace_bytes() const = 0;

  /// A run that throws has overwritten no parameter.
  virtual void run(Bindings bindings, Prologue prologue) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;

  virtual std::shared_ptr<Buffer> allocate(std::size_t bytes) = 0;
  /// Lets `fill` write the buffer's first `bytes` through a host pointer.
  virtual void upload(Buffer& to, std::size_t bytes, FunctionRef<void(void*)> fill) = 0;
  /// Waits for the work that writes `from`.
  virtual void download(const Buffer& from, std::size_t bytes, void* to) = 0;

  virtual bool claims(const ir::Node& composite) const = 0;
  virtual std::unique_ptr<Executable> load(const compiler::Plan& plan) = 0;
};

/// What a CheckIndex throws. The step loop rewords it with the row of the data set.
class IndexCheckError : public OutOfRangeError {
 public:
  IndexCheckError(const ir::Node& check, std::int64_t position, double value);

  /// The extent of the checked array's first axis, and the culprit's place on it.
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
