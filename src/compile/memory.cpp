#include "compile/memory.h"

#include <map>

#include "graph/shapes.h"

namespace stoker::compiler {
namespace {

/// Sharing smaller arrays saves nothing, and would make unrelated kernels wait for each other.
constexpr std::int64_t kSmallestShared = 2048;
/// So would sharing those of narrow branches, which may have this much to themselves.
constexpr std::int64_t kMostBytesKeptApart = 32 << 20;

/// The kernels of larger arrays fill a device by themselves.
constexpr std::int64_t kLargestDelayed = 4 << 20;

class Arena {
 public:
  /// The smallest gap that fits, or else the end.
  std::int64_t take(std::int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_) {
        end_ = gaps_.rbegin()->first;
        gaps_.erase(end_);
      }
      return append(bytes);
    }
    const auto [offset, length] = *best;
    gaps_.erase(best);
    if (length > bytes) gaps_[offset + bytes] = length - bytes;
    return offset;
  }

  std::int64_t append(std::int64_t bytes) {
    end_ += bytes;
    return end_ - bytes;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (const auto after = gaps_.find(offset + bytes); after != gaps_.end()) {
      bytes += after->second;
      gaps_.erase(after);
    }
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin()) return;
    if (const auto before = std::prev(gap); before->first + before->second == offset) {
      before->second += bytes;
      gaps_.erase(gap);
    }
  }

  std::int64_t size() const { return end_; }

 private:
  std::map<std::int64_t, std::int64_t> gaps_;  // offset to length
  std::int64_t end_ = 0;
};

}  // namespace

void plan_memory(Plan& plan, bool reuse, std::int64_t narrow_elements, int reuse_delay) {
  std::vector<std::size_t> last_use(plan.storages.size());
  for (std::size_t k = 0; k < plan.kernels.size(); ++k) {
    for (const View& view : plan.kernels[k].reads()) last_use[view.storage] = k;
    for (const View& view : plan.kernels[k].writes()) last_use[view.storage] = k;
  }

  std::int64_t bytes_kept_apart = 0;
  Arena shared;
  std::vector<Storage*> unshared;
  std::vector<std::vector<const Storage*>> dying(plan.kernels.size() + reuse_delay);
  for (std::size_t k = 0; k < plan.kernels.size(); ++k) {
    for (const View& view : plan.kernels[k].writes()) {
      Storage& storage = plan.storages[view.storage];
      if (storage.binding != plan.arena_binding) continue;
      storage.bytes = round_up(storage.bytes, kArenaAlignment);
      const bool keeps_apart =
          view.spec.size() < narrow_elements && bytes_kept_apart + storage.bytes <= kMostBytesKeptApart;
      bytes_kept_apart += keeps_apart ? storage.bytes : 0;
      if (reuse && storage.bytes >= kSmallestShared && !keeps_apart) {
        storage.offset = shared.take(storage.bytes);
        dying[last_use[view.storage] + (storage.bytes <= kLargestDelayed ? reuse_delay : 0)].push_back(
            &storage);
      } else {
        unshared.push_back(&storage);
      }
    }
    for (const Storage* storage : dying[k]) shared.give_back(storage->offset, storage->bytes);
  }
  for (Storage* storage : unshared) storage->offset = shared.append(storage->bytes);
  plan.arena_bytes = shared.size();
}

}  // namespace stoker::compiler
