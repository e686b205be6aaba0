// Memory that Stoker shares with other libraries, on the CPU or in a CUDA card's primary context.
#pragma once

#include <string_view>

#include "stoker/variable.h"

namespace stoker {

/// Dense, row-major memory, which stays valid while `owner` lives.
struct SharedMemory {
  void* address = nullptr;
  ArraySpec spec;
  std::string device;
  std::shared_ptr<void> owner;
};

/// The array's own memory, with the work that writes it done. Once `owner` is gone, Stoker waits for all
/// the device's streams before it reuses that memory.
SharedMemory share(const Array& array);

/// The same for a variable, whose later values all go to that memory. While `owner` lives, a program that
/// uses the variable waits for the device's other streams first, and for its own work afterwards.
SharedMemory share(const Variable& variable);

/// An array in someone else's memory, once all the device's streams are done. Stoker never writes it.
Array borrow(const SharedMemory& memory);

}  // namespace stoker
