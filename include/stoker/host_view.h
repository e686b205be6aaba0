#pragma once

#include "stoker/shape.h"

namespace stoker {

/// Someone else's array in host memory, in any layout. Stoker only reads it.
struct HostView {
  const void* data = nullptr;
  ArraySpec spec;
  Strides byte_strides;  ///< Empty for row-major without gaps.
  bool byte_swapped = false;
};

}  // namespace stoker
