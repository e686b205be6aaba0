// A stable merge sort of the positions along one axis, a thread to an element.
#pragma once

#include "backends/gpu/task.h"

namespace stoker::gpu {

struct Sort {
  AxisSplit split;
  DType dtype;  // of the keys
  Storage keys;
  /// An expression for the key whose stored value is `$value`.
  std::string key_of = "$value";
  /// Each has an int32 for every key. The sorted positions end up in `order`.
  Storage order, scratch;

  std::vector<Task> tasks() const;
};

}  // namespace stoker::gpu
