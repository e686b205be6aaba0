#include "array/workspaces.h"

#include <pthread.h>

#include <map>
#include <mutex>

namespace stoker::detail {
namespace {

struct SpareWorkspaces {
  std::mutex mutex;
  std::map<runtime::Backend*, std::multimap<std::size_t, std::shared_ptr<runtime::Buffer>>> by_size;
};

/// Never destroyed, and new in a forked child, which may have inherited the lock held.
SpareWorkspaces& spare_workspaces() {
  static SpareWorkspaces* all = [] {
    pthread_atfork(nullptr, nullptr, [] { all = new SpareWorkspaces; });
    return new SpareWorkspaces;
  }();
  return *all;
}

}  // namespace

Workspace take_workspace(runtime::Backend& backend, std::size_t bytes) {
  if (bytes >= kSmallestSharedWorkspace) {
    const std::scoped_lock lock(spare_workspaces().mutex);
    auto& spares = spare_workspaces().by_size[&backend];
    if (const auto fitting = spares.lower_bound(bytes); fitting != spares.end()) {
      auto spare = spares.extract(fitting);
      return {std::move(spare.mapped()), spare.key()};
    }
    // The new one takes its place.
    if (!spares.empty()) spares.erase(std::prev(spares.end()));
  }
  return {backend.allocate(bytes), bytes};
}

void keep_workspace(runtime::Backend& backend, Workspace workspace) {
  const std::scoped_lock lock(spare_workspaces().mutex);
  spare_workspaces().by_size[&backend].emplace(workspace.bytes, std::move(workspace.buffer));
}

void drop_workspaces(runtime::Backend& backend, std::size_t bytes) {
  if (bytes < kSmallestSharedWorkspace) return;
  const std::scoped_lock lock(spare_workspaces().mutex);
  auto& spares = spare_workspaces().by_size[&backend];
  spares.erase(spares.lower_bound(bytes), spares.end());
}

}  // namespace stoker::detail
