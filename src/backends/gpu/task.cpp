#include "backends/gpu/task.h"

#include <algorithm>
#include <utility>

namespace stoker::gpu {
namespace {

/// What cuBLAS asks of its scratch memory.
constexpr std::int64_t kWorkspaceAlignment = 256;

}  // namespace

void Task::cover(std::int64_t count, const std::string& body) {
  code = text("const idx i = block * 256 + t;\nif (i < ", count, ") {\n", body, "}\n");
  blocks = ceil_div(count, kBlockThreads);
  reach = std::max(reach, count);
}

std::string pointer_to(const Storage& storage, std::string_view type) {
  return text("((GLOBAL ", type, "*)",
              storage.offset == 0 ? text("b", storage.binding)
                                  : text("(b", storage.binding, " + ", storage.offset, ")"),
              ")");
}

std::string unless_failed(const Checks& checks, Task& task) {
  if (checks.all.empty()) return {};
  task.reads.push_back(checks.status);
  return text("if (*", pointer_to(checks.status, "i64"), " == 0) ");
}

TaskContext::TaskContext(const compiler::Plan& plan, Backend& backend)
    : plan_(plan),
      backend_(backend),
      checks_{{plan.arena_binding, round_up(plan.arena_bytes, kWorkspaceAlignment), kWorkspaceAlignment}} {}

Storage TaskContext::place_of(const View& view) const {
  const auto element_bytes = static_cast<std::int64_t>(size_of(view.spec.dtype));
  const std::int64_t size = view.spec.size();
  return {storage_of(view).binding, storage_of(view).offset + (size > 0 ? view.offset : 0) * element_bytes,
          size * element_bytes};
}

std::string TaskContext::pointer(const View& view) const {
  return pointer_to(place_of(view), stored_type(view.spec.dtype));
}

void TaskContext::declare(Task& task, const std::vector<View>& reads, const std::vector<View>& writes) const {
  for (const auto& [views, storages] : {std::pair{&reads, &task.reads}, {&writes, &task.writes}}) {
    for (const View& view : *views) {
      storages->push_back(storage_of(view));
      task.reach =
          std::max(task.reach, storage_of(view).bytes / static_cast<std::int64_t>(size_of(view.spec.dtype)));
    }
  }
}

Storage TaskContext::borrow_workspace(std::int64_t bytes) {
  // Small requests take turns over this much, so that their kernels need not wait for each other.
  constexpr std::int64_t kRotated = 1 << 20;
  if (next_scratch_ + bytes > kRotated) next_scratch_ = 0;
  const std::int64_t start = std::exchange(next_scratch_, next_scratch_ + round_up(bytes, 256));
  borrowed_bytes_ = std::max(borrowed_bytes_, start + bytes);
  return {checks_.status.binding, checks_.status.offset + checks_.status.bytes + start, bytes};
}

std::int64_t TaskContext::add_check(Checks::Check check) {
  checks_.all.push_back(std::move(check));
  return std::ssize(checks_.all);
}

}  // namespace stoker::gpu
