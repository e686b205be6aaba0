#pragma once

#include "runtime/backend.h"

namespace stoker::cpu {

/// Host memory that starts on a cache line.
class HostBuffer final : public runtime::Buffer {
 public:
  explicit HostBuffer(std::size_t bytes);
  ~HostBuffer() override;
};

/// What a thread keeps scratch memory for. Different uses may nest.
enum class Scratch : std::uint8_t { Packing, Tile, Slots, Count };

/// The calling thread's memory for `use`, valid until it next asks for that use. It only grows, so
/// a step that has run once allocates nothing.
std::byte* thread_scratch(Scratch use, std::size_t bytes);

}  // namespace stoker::cpu
