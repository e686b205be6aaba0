// Packs tasks into few launches, since a launch costs more than a small model's kernel does.
//
// Independent tasks stand side by side in one grid, however far apart the plan has them: that is how one
// launch updates every variable. Small tasks that depend on each other run one after another in a single
// block, with barriers between.
#pragma once

#include <span>

#include "backends/gpu/task.h"

namespace stoker::gpu {

struct Launch {
  std::string parameters_and_body;
  std::vector<int> bindings;
  std::int64_t blocks = 0;
  std::vector<const Task*> tasks;
};

/// The tasks are all code.
std::vector<Launch> pack_launches(std::span<const Task> tasks);

}  // namespace stoker::gpu
