#include "backends/gpu/sequence.h"

#include <algorithm>

#include "backends/gpu/backend.h"
#include "backends/gpu/launches.h"

namespace stoker::gpu {

Sequence::Sequence(const std::vector<Task>& tasks, Backend& backend)
    : can_be_recorded_(std::ranges::all_of(tasks, &Task::can_be_recorded)) {
  const std::string source = write(tasks, backend.driver().dialect(), items_);
  const auto kernels = std::ranges::count_if(items_, [](const Item& item) { return !item.on_host; });
  if (kernels > 0) module_ = backend.module_for(source, static_cast<int>(kernels));
}

std::string Sequence::source_of(const std::vector<Task>& tasks, Dialect dialect) {
  std::vector<Item> items;
  std::string source = write(tasks, dialect, items);
  for (const Task& task : tasks) source += task.on_host && !task.code.empty() ? "\n" + task.code : "";
  return source;
}

std::string Sequence::write(const std::vector<Task>& tasks, Dialect dialect, std::vector<Item>& items) {
  std::vector<std::string> kernels;
  for (auto first = tasks.begin(); first != tasks.end();) {
    const auto on_host =
        std::find_if(first, tasks.end(), [](const Task& task) { return static_cast<bool>(task.on_host); });
    for (Launch& launch : pack_launches({first, on_host})) {
      items.push_back({static_cast<int>(kernels.size()), launch.blocks, std::move(launch.bindings)});
      kernels.push_back(std::move(launch.parameters_and_body));
    }
    if (on_host == tasks.end()) break;
    items.push_back({.on_host = on_host->on_host, .waits_for_device = on_host->waits_for_device});
    first = on_host + 1;
  }
  if (kernels.empty()) return {};

  // 32-bit positions are faster. The margin is for threads beyond the end of an array.
  constexpr std::int64_t kLargestShortIndex = std::int64_t{1} << 30;
  const bool has_long_indices =
      std::ranges::any_of(tasks, [](const Task& task) { return task.reach > kLargestShortIndex; });
  std::string code;
  for (std::size_t i = 0; i < kernels.size(); ++i) code += text("\nKERNEL kernel_", i, kernels[i]);
  return complete_source(dialect, code, has_long_indices);
}

void Sequence::queue(Bindings bindings, FunctionRef<void()> before_waiting) const {
  std::vector<void*> arguments;
  for (const Item& item : items_) {
    if (item.waits_for_device) before_waiting();
    if (item.on_host) {
      item.on_host(bindings);
      continue;
    }
    arguments.clear();
    for (const int binding : item.bindings) arguments.push_back(bindings[binding]);
    module_->launch(item.kernel, item.blocks, arguments);
  }
}

bool Sequence::never_waits() const { return std::ranges::none_of(items_, &Item::waits_for_device); }

}  // namespace stoker::gpu
