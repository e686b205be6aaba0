// Large workspaces that wait for the next run of any program. A model has a program for each batch shape, and
// those seldom run at once.
#pragma once

#include "runtime/backend.h"

namespace stoker::detail {

/// A smaller one stays with its program, which then takes no shared lock.
inline constexpr std::size_t kSmallestSharedWorkspace = 256 << 10;

struct Workspace {
  std::shared_ptr<runtime::Buffer> buffer;
  std::size_t bytes = 0;
};

Workspace take_workspace(runtime::Backend& backend, std::size_t bytes);
void keep_workspace(runtime::Backend& backend, Workspace workspace);
/// For when a program that needed so many bytes is gone.
void drop_workspaces(runtime::Backend& backend, std::size_t bytes);

}  // namespace stoker::detail
