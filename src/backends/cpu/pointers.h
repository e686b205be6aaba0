#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/job.h"

namespace stoker::cpu {

/// A list of pointers, on the stack unless it is long.
class Pointers {
 public:
  explicit Pointers(std::size_t most) : many_(most > kFew ? most : 0) {}

  void add(void* pointer) { data()[size_++] = pointer; }
  void add(Bindings pointers) {
    std::ranges::for_each(pointers, [this](void* p) { add(p); });
  }
  void add(std::span<const Address> addresses, Bindings bindings) {
    for (const Address& address : addresses) add(address.in(bindings));
  }
  void*& operator[](std::size_t i) { return data()[i]; }
  Bindings all() { return {data(), size_}; }

 private:
  static constexpr std::size_t kFew = 256;
  void** data() { return many_.empty() ? few_.data() : many_.data(); }

  std::array<void*, kFew> few_{};
  std::vector<void*> many_;
  std::size_t size_ = 0;
};

}  // namespace stoker::cpu
