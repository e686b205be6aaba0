// What lies behind the public Array and Variable.
#pragma once

#include <mutex>

#include "runtime/backend.h"
#include "stoker/variable.h"

namespace stoker::detail {

using TraceId = std::uint64_t;

struct ArrayState {
  ArraySpec spec;
  runtime::Backend* backend = nullptr;
  std::shared_ptr<runtime::Buffer> buffer;  // or else, a node of a trace:
  TraceId trace = 0;
  ir::NodeId node = ir::kNoNode;

  static const ArrayState& of(const Array& array) { return *array.state_; }
  static Array wrap(ArrayState state) { return Array(std::make_shared<const ArrayState>(std::move(state))); }
};

/// The array's buffer. Throws TraceError if it is traced.
const std::shared_ptr<runtime::Buffer>& buffer_of(const Array& array);

/// A program updates the buffer in place, after copying it if a snapshot shares it.
struct VariableState {
  ArraySpec spec;
  runtime::Backend* backend = nullptr;
  std::shared_ptr<runtime::Buffer> buffer;
  std::recursive_mutex mutex;  // held for as long as a program may write the buffer

  std::unique_lock<std::recursive_mutex> lock();
  static VariableState& of(const Variable& variable) { return *variable.state_; }
};

std::shared_ptr<runtime::Buffer> copy_buffer(runtime::Backend& backend, const runtime::Buffer& buffer,
                                             std::size_t bytes);

}  // namespace stoker::detail
