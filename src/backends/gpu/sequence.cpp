#include "backends/gpu/sequence.h"

#include <algorithm>

#include "backends/gpu/backend.h"
#include "backends/gpu/launches.h"

namespace stoker::gpu {
namespace {

using runtime::Activity;

const runtime::Site kGenerating{Activity::Compile, "compiling kernels"};
const runtime::Site kQueueing{Activity::Compute, "queueing kernels"};

std::shared_ptr<const runtime::Site> site_of(const std::vector<const Task*>& tasks) {
  auto site = std::make_shared<runtime::Site>();
  site->activity = Activity::Compute;
  for (const Task* task : tasks) {
    if (!task->site) continue;
    if (site->work.empty()) site->name = task->site->name;
    site->work.push_back(task->site->work[0]);
  }
  if (site->work.empty()) site->activity = Activity::Input, site->name = "the loop's batch and counter";
  if (site->work.size() > 1) site->name += text(" and ", site->work.size() - 1, " more");
  return site;
}

}  // namespace

Sequence::Sequence(const std::vector<Task>& tasks, Backend& backend)
    : backend_(&backend), can_be_recorded_(std::ranges::all_of(tasks, &Task::can_be_recorded)) {
  const runtime::Span span(kGenerating);
  const std::string source = write(tasks, backend.driver().dialect(), items_);
  const auto kernels = std::ranges::count_if(items_, [](const Item& item) { return !item.on_host; });
  if (kernels > 0) module_ = backend.module_for(source, static_cast<int>(kernels));
  for (const Item& item : items_) times_->sites.push_back(item.site);
  times_->seconds = std::vector<std::atomic<double>>(items_.size());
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
      items.push_back({.kernel = static_cast<int>(kernels.size()),
                       .blocks = launch.blocks,
                       .bindings = std::move(launch.bindings),
                       .site = site_of(launch.tasks)});
      const bool is_greedy = std::ranges::any_of(launch.tasks, &Task::needs_all_registers);
      kernels.push_back(text(is_greedy ? "\nGREEDY_KERNEL" : "\nKERNEL", " kernel_", kernels.size(),
                             launch.parameters_and_body));
    }
    if (on_host == tasks.end()) break;
    items.push_back({.on_host = on_host->on_host,
                     .waits_for_device = on_host->waits_for_device,
                     .can_be_recorded = on_host->can_be_recorded,
                     .site = on_host->site});
    first = on_host + 1;
  }
  if (kernels.empty()) return {};

  // 32-bit positions are faster. The margin is for threads beyond the end of an array.
  constexpr std::int64_t kLargestShortIndex = std::int64_t{1} << 30;
  const bool has_long_indices =
      std::ranges::any_of(tasks, [](const Task& task) { return task.reach > kLargestShortIndex; });
  std::string code;
  for (const std::string& kernel : kernels) code += kernel;
  return complete_source(dialect, code, has_long_indices);
}

void Sequence::queue_item(const Item& item, Bindings bindings) const {
  if (item.on_host) return item.on_host(bindings);
  std::vector<void*> arguments;
  for (const int binding : item.bindings) arguments.push_back(bindings[binding]);
  module_->launch(item.kernel, item.blocks, arguments);
}

void Sequence::queue(Bindings bindings, FunctionRef<void()> before_waiting,
                     std::span<const Stretch> recorded) const {
  const runtime::Span span(kQueueing);
  const std::shared_ptr<Stream> stream = backend_->own_stream();
  for (int i = 0; i < std::ssize(items_); ++i) {
    if (!recorded.empty() && recorded[0].first == i) {
      recorded[0].recording->replay();
      i = recorded[0].end - 1;
      recorded = recorded.subspan(1);
      continue;
    }
    const Item& item = items_[i];
    const auto queue_it = [&] { queue_item(item, bindings); };
    if (item.waits_for_device) before_waiting();
    item.can_be_recorded ? stream->stopwatch().time_launch(times_, i, queue_it) : queue_it();
  }
}

std::vector<Sequence::Stretch> Sequence::record_stretches(Bindings bindings) const {
  std::vector<Stretch> stretches;
  for (int first = 0, end = 0; first < std::ssize(items_); first = end + 1) {
    for (end = first; end < std::ssize(items_) && items_[end].can_be_recorded;) ++end;
    if (end == first || (end == first + 1 && !items_[first].on_host)) continue;  // one launch gains nothing
    std::unique_ptr<Recording> recording = backend_->driver().record([&] {
      Stopwatch::leave_untimed([&] {
        for (int i = first; i < end; ++i) queue_item(items_[i], bindings);
      });
    });
    if (recording) stretches.push_back({first, end, std::move(recording)});
  }
  return stretches;
}

bool Sequence::never_waits() const { return std::ranges::none_of(items_, &Item::waits_for_device); }

}  // namespace stoker::gpu
