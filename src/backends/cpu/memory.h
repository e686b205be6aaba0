#pragma once

#include <cstddef>
#include <cstdint>

namespace stoker::cpu {

/// Starts on a cache line, and goes back through std::free. Null if there is no room.
void* allocate_aligned(std::size_t bytes);

/// What a thread keeps scratch memory for. Different uses may nest.
enum class Scratch : std::uint8_t { Packing, Tile, Slots, Scores, TaskCounters, Count };

/// The calling thread's memory for `use`, valid until it next asks for that use. It only grows, so
/// a step that has run once allocates nothing.
std::byte* thread_scratch(Scratch use, std::size_t bytes);

}  // namespace stoker::cpu
