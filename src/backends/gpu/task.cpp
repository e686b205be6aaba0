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
      whole_(std::make_shared<Whole>()),
      lent_from_(round_up(plan.arena_bytes, kWorkspaceAlignment) + kWorkspaceAlignment) {
  *whole_ = {{{plan.arena_binding, lent_from_ - kWorkspaceAlignment, kWorkspaceAlignment}}, lent_from_};
}

TaskContext::TaskContext(const compiler::Plan& region, const TaskContext& outer, std::int64_t kept_bytes)
    : plan_(region),
      backend_(outer.backend_),
      whole_(outer.whole_),
      lent_from_(outer.lent_from_ + round_up(kept_bytes, kWorkspaceAlignment)) {
  whole_->workspace_bytes = std::max(whole_->workspace_bytes, lent_from_);
}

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
  whole_->workspace_bytes = std::max(whole_->workspace_bytes, lent_from_ + start + bytes);
  return {checks().status.binding, lent_from_ + start, bytes};
}

std::vector<Storage> TaskContext::borrow_workspaces(const std::vector<std::int64_t>& sizes) {
  std::vector<Storage> parts;
  std::int64_t total = 0;
  for (const std::int64_t bytes : sizes)
    parts.push_back({0, std::exchange(total, total + round_up(bytes, kWorkspaceAlignment)), bytes});
  const Storage whole = borrow_workspace(total);
  for (Storage& part : parts) part = {whole.binding, whole.offset + part.offset, part.bytes};
  return parts;
}

Storage TaskContext::keep_workspace(std::int64_t bytes, std::int64_t& kept_bytes) const {
  const std::int64_t start = std::exchange(kept_bytes, kept_bytes + round_up(bytes, kWorkspaceAlignment));
  return {checks().status.binding, lent_from_ + start, bytes};
}

std::int64_t TaskContext::add_check(Checks::Check check) {
  whole_->checks.all.push_back(std::move(check));
  return std::ssize(whole_->checks.all);
}

}  // namespace stoker::gpu
