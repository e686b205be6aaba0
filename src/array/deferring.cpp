#include "array/deferring.h"

#include <algorithm>
#include <bit>

#include "runtime/function_ref.h"

namespace stoker::detail {
namespace {

/// Smaller arrays are transposed at once.
constexpr std::int64_t kLargeTranspose = 1 << 16;

struct Watched {
  bool is_lent = false;
  std::vector<std::weak_ptr<DeferredTranspose>> waiting;
};

/// Calls `use` on what is known of `buffer`, under a lock.
void with_watched(const std::shared_ptr<runtime::Buffer>& buffer, FunctionRef<void(Watched&)> use) {
  static auto* const mutex = new std::mutex;
  static auto* const all = new std::map<std::weak_ptr<runtime::Buffer>, Watched, std::owner_less<>>;
  const std::scoped_lock lock(*mutex);
  if (!all->contains(buffer) && std::has_single_bit(all->size()))
    std::erase_if(*all, [](const auto& entry) { return entry.first.expired(); });
  use((*all)[buffer]);
}

}  // namespace

std::shared_ptr<DeferredTranspose> defer_transpose(const Array& source, const Axes& order) {
  std::shared_ptr<DeferredTranspose> deferred;
  if (source.size() < kLargeTranspose || buffer_of(source)->is_borrowed()) return deferred;
  with_watched(buffer_of(source), [&](Watched& watched) {
    if (watched.is_lent) return;
    std::erase_if(watched.waiting, [](const auto& other) { return other.expired(); });
    watched.waiting.push_back(deferred = std::make_shared<DeferredTranspose>(source, order));
  });
  return deferred;
}

void note_lending(const std::shared_ptr<runtime::Buffer>& buffer) {
  std::vector<std::weak_ptr<DeferredTranspose>> waiting;
  with_watched(buffer, [&](Watched& watched) { watched.is_lent = true, waiting.swap(watched.waiting); });
  for (const auto& entry : waiting) {
    if (const auto deferred = entry.lock()) deferred->buffer();
  }
}

}  // namespace stoker::detail
