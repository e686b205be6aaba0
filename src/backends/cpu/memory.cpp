#include "backends/cpu/memory.h"

#include <sys/mman.h>

#include <array>
#include <cstdlib>

#include "graph/text.h"

namespace stoker::cpu {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// More than any machine has. Asking for it is an error here rather than in the allocator.
constexpr std::size_t kAbsurdBytes = std::size_t{1} << 46;

void* allocate_aligned(std::size_t bytes) {
  const bool is_large = bytes >= 2 * kHugePage;
  void* address = nullptr;
  if (bytes >= kAbsurdBytes ||
      posix_memalign(&address, is_large ? kHugePage : kCacheLine, std::max<std::size_t>(bytes, 1)) != 0) {
    throw OutOfMemoryError(text("cpu is out of memory: asked for ", byte_size_text(bytes),
                                ". Lower the batch size or use smaller arrays."));
  }
#ifdef MADV_HUGEPAGE
  if (is_large) madvise(address, bytes, MADV_HUGEPAGE);
#endif
  return address;
}

}  // namespace

HostBuffer::HostBuffer(std::size_t bytes) : Buffer(allocate_aligned(bytes)) {}

HostBuffer::~HostBuffer() { std::free(address()); }  // NOLINT(cppcoreguidelines-no-malloc)

std::byte* thread_scratch(Scratch use, std::size_t bytes) {
  struct Area {
    std::unique_ptr<HostBuffer> buffer;
    std::size_t bytes = 0;
  };
  thread_local std::array<Area, static_cast<std::size_t>(Scratch::Count)> areas;
  Area& area = areas[static_cast<std::size_t>(use)];
  if (!area.buffer || area.bytes < bytes) area = {std::make_unique<HostBuffer>(bytes), bytes};
  return static_cast<std::byte*>(area.buffer->address());
}

}  // namespace stoker::cpu
