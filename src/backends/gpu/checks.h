// Lets a kernel fail without the host waiting for it.
//
// The first check to fail records itself in a status word on the device. From then on no task
// overwrites a parameter, in this step or in any that is already queued, and the host throws when
// it next looks.
#pragma once

#include "backends/gpu/driver.h"
#include "runtime/backend.h"

namespace stoker::gpu {

struct Checks {
  struct Check {
    ir::Node node;
    DType dtype;
  };

  /// Three 64-bit words: the number of the failed check from 1, the bad value's position, and its value.
  compiler::Storage status;
  std::vector<Check> all;

  void reset(Driver& driver, runtime::Bindings bindings) const;
  /// Waits for the device, if there are any checks.
  void rethrow(Driver& driver, runtime::Bindings bindings) const;
  void rethrow(Driver& driver, DevicePointer copy_of_status) const;
};

inline DevicePointer locate(const compiler::Storage& place, runtime::Bindings bindings) {
  return {bindings[place.binding], static_cast<std::size_t>(place.offset)};
}

}  // namespace stoker::gpu
