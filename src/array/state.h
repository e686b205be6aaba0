// What lies behind the public Array and Variable.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "runtime/backend.h"
#include "stoker/variable.h"

namespace stoker::detail {

using TraceId = std::uint64_t;

struct Number;
class DeferredTranspose;

struct ArrayState {
  ArraySpec spec;
  runtime::Backend* backend = nullptr;
  std::shared_ptr<runtime::Buffer> buffer;  // or else, a node of a trace:
  TraceId trace = 0;
  ir::NodeId node = ir::kNoNode;
  /// A number or a constant that waits on the host, and goes to whichever device it is used on.
  bool is_portable = false;
  std::shared_ptr<const Number> number = nullptr;         // if it only carries one into an Operand
  std::shared_ptr<DeferredTranspose> deferred = nullptr;  // in place of `buffer`

  static const ArrayState& of(const Array& array) { return *array.state_; }
  static Array wrap(ArrayState state) { return Array(std::make_shared<const ArrayState>(std::move(state))); }
};

/// A large transpose outside a trace. Its first reader, often a product, reads the source in place.
class DeferredTranspose {
 public:
  DeferredTranspose(Array source, Axes order) : source_(std::move(source)), order_(std::move(order)) {}

  const Axes& order() const { return order_; }
  /// The source, for the first reader only.
  std::optional<Array> take_source();
  /// Makes the copy, once.
  const std::shared_ptr<runtime::Buffer>& buffer();

 private:
  std::mutex mutex_;
  std::optional<Array> source_;
  Axes order_;
  bool is_taken_ = false;
  std::shared_ptr<runtime::Buffer> buffer_;
};

/// The array's buffer. Throws TraceError if it is traced.
const std::shared_ptr<runtime::Buffer>& buffer_of(const Array& array);

Array portable_array(const HostView& source, DType dtype);

/// The array's buffer if it is on `backend`, and otherwise a copy there.
std::shared_ptr<runtime::Buffer> buffer_on(runtime::Backend& backend, const Array& array);
Array moved_to(runtime::Backend& backend, const Array& array);

/// Where the arrays are, or else the current device. Throws if they are on several.
runtime::Backend& backend_for(const Arrays& arrays);

/// A program updates the buffer in place, after copying it if a snapshot shares it.
struct VariableState {
  ArraySpec spec;
  runtime::Backend* backend = nullptr;  // moves to the device of any program that uses it
  std::shared_ptr<runtime::Buffer> buffer;
  std::recursive_mutex mutex;  // held for as long as a program may write the buffer
  std::weak_ptr<void> lender;  // while it lives, another library has the buffer's address
  std::uint64_t version = 1;   // counts the writes

  // Under data parallelism.
  struct Mirror {
    Variable variable;
    std::uint64_t version = 0;  // of the original, when they were last equal
  };
  std::map<std::pair<int, runtime::Backend*>, Mirror> mirrors;  // by replica
  std::uint64_t version_on_all_ranks = 0;

  bool is_lent() const { return !lender.expired(); }
  /// Leaves it with a buffer on `device` that nothing else shares.
  void own_buffer_on(runtime::Backend& device);
  std::unique_lock<std::recursive_mutex> lock();
  /// If set, this thread calls it before it locks any variable: to wait for a step that it has handed on.
  static const std::function<void()>*& before_lock();
  static VariableState& of(const Variable& variable) { return *variable.state_; }
};

/// A new buffer on `to` with the same bytes.
std::shared_ptr<runtime::Buffer> copy_buffer(runtime::Backend& to, runtime::Backend& from,
                                             const runtime::Buffer& buffer, std::size_t bytes);

}  // namespace stoker::detail
