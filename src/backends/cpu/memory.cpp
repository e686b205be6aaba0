#include "backends/cpu/memory.h"

#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::cpu {

void* allocate_aligned(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const bool is_large = bytes >= 2 * kHugePage;
  void* address = nullptr;
  if (posix_memalign(&address, is_large ? kHugePage : kCacheLine, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (is_large) madvise(address, bytes, MADV_HUGEPAGE);
#endif
  return address;
}

std::byte* thread_scratch(Scratch use, std::size_t bytes) {
  struct Area {
    std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
    std::size_t bytes = 0;
  };
  thread_local std::array<Area, static_cast<std::size_t>(Scratch::Count)> areas;
  Area& area = areas[static_cast<std::size_t>(use)];
  if (!area.memory || area.bytes < bytes) {
    area.memory.reset(allocate_aligned(std::max<std::size_t>(bytes, 1)));
    area.bytes = bytes;
    if (!area.memory)
      throw OutOfMemoryError(
          text("cpu is out of memory: a kernel asked for ", byte_size_text(bytes), ". Use smaller arrays."));
  }
  return static_cast<std::byte*>(area.memory.get());
}

}  // namespace stoker::cpu
