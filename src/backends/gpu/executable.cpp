#include "backends/gpu/executable.h"

#include <algorithm>

#include "backends/gpu/backend.h"
#include "compile/monitor.h"
#include "runtime/kernel_site.h"

namespace stoker::gpu {
namespace {

using ir::Op;

std::vector<Task> tasks_for(const compiler::Kernel& kernel, TaskContext& context) {
  if (!kernel.node) return {(kernel.program->lines ? line_task : element_task)(*kernel.program, context)};
  if (needs_steering(kernel, context.backend())) return {control_task(kernel, context)};
  switch (kernel.node->op) {
    case Op::Matmul: return matmul_tasks(kernel, context);
    case Op::Conv:
    case Op::ConvInputGradient:
    case Op::ConvKernelGradient: return library_convolution_tasks(kernel, context);
    case Op::Reduce:
    case Op::ArgReduce:
    case Op::Cumulate:
    case Op::ArgSort: return axis_tasks(kernel, context);
    case Op::Attention:
    case Op::AttentionGradient: return attention_tasks(kernel, context);
    case Op::Recurrence:
    case Op::RecurrenceGradient: return recurrence_tasks(kernel, context);
    case Op::Fold:
    case Op::ArgFold: return {fold_task(kernel, context)};
    case Op::Pad:
    case Op::Bitcast:
    case Op::Concatenate:
    case Op::Gather:
    case Op::CheckIndex: return indexing_tasks(kernel, context);
    case Op::Scatter: return scatter_tasks(kernel, context);
    case Op::Scan: return scan_tasks(kernel, context);
    case Op::Opaque: return {user_kernel_task(kernel, context)};
    default: throw NotImplementedError(text("GPUs have no kernel for ", ir::name_of(kernel.node->op)));
  }
}

/// The last of a kernel's tasks runs its program, and the padding of its outputs is written beside that.
std::vector<Task> with_padding(std::vector<Task> tasks, const compiler::Kernel& kernel,
                               const TaskContext& context) {
  if (!kernel.program) return tasks;
  const std::size_t last = tasks.size() - 1;
  for (const auto& output : kernel.program->outputs) {
    if (output.padding) tasks = joined(std::move(tasks), padding_tasks(output, context));
  }
  for (Task& task : std::span(tasks).subspan(last)) task.family = &kernel;
  return tasks;
}

std::string name_operations(const compiler::Plan& plan) {
  constexpr std::size_t kLongest = 120;
  std::string names;
  for (const compiler::Kernel& kernel : plan.kernels) {
    if (names.size() > kLongest) return names + " and more";
    names += text(names.empty() ? "" : ", ", compiler::describe_operations(kernel));
  }
  return names;
}

}  // namespace

std::vector<Task> tasks_of(const compiler::Plan& plan, TaskContext& context) {
  std::vector<Task> tasks;
  for (const compiler::Kernel& kernel : plan.kernels) {
    if (kernel.does_nothing()) continue;
    auto site = runtime::site_of(kernel, plan);
    const auto rest = runtime::without_work(*site);
    const bool is_one_loop = !kernel.regions.empty() && !needs_steering(kernel, context.backend());
    for (Task& task : with_padding(tasks_for(kernel, context), kernel, context)) {
      task.site =
          is_one_loop && task.on_host ? runtime::with_regions(*rest, kernel) : std::exchange(site, rest);
      tasks.push_back(std::move(task));
    }
  }
  return tasks;
}

Executable::Executable(const compiler::Plan& plan, Backend& backend) : backend_(backend) {
  TaskContext context(plan, backend);
  tasks_ = tasks_of(plan, context);
  checks_ = std::make_shared<const Checks>(context.checks());
  operations_ = std::make_shared<const std::string>(name_operations(plan));
  workspace_bytes_ = context.workspace_bytes();
  if (!plan.dump_folder.empty())
    compiler::write_dump(plan.dump_folder,
                         backend.driver().dialect() == Dialect::Cuda ? "kernels.cu" : "kernels.cl", source());
}

std::string Executable::source() const { return Sequence::source_of(tasks_, backend_.driver().dialect()); }

void Executable::queue_tasks(Bindings bindings) const {
  {
    const std::scoped_lock lock(mutex_);
    if (!sequence_) sequence_.emplace(tasks_, backend_);
  }
  Driver& driver = backend_.driver();
  backend_.own_stream()->note(operations_);
  checks_->reset(driver, bindings);
  sequence_->queue(bindings, [&] { checks_->rethrow(driver, bindings); });
  driver.flush();
}

void Executable::run(Bindings bindings) const {
  queue_tasks(bindings);
  if (checks_->all.empty()) return;
  backend_.own_stream()->with_fault_context([&] { checks_->rethrow(backend_.driver(), bindings); });
}

std::shared_ptr<runtime::PendingCheck> Executable::queue(Bindings bindings) const {
  queue_tasks(bindings);
  if (checks_->all.empty()) return nullptr;
  auto status = backend_.allocate(checks_->status.bytes);
  backend_.driver().copy({status->address()}, locate(checks_->status, bindings), checks_->status.bytes);
  return backend_.own_stream()->await(checks_, std::move(status));
}

}  // namespace stoker::gpu
