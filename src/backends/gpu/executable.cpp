#include "backends/gpu/executable.h"

#include <algorithm>

#include "backends/gpu/backend.h"

namespace stoker::gpu {
namespace {

using ir::Op;

std::vector<Task> tasks_for(const compiler::Kernel& kernel, TaskContext& context) {
  if (!kernel.node) return {element_task(*kernel.program, context)};
  switch (kernel.node->op) {
    case Op::Matmul: return matmul_tasks(kernel, context);
    case Op::Reduce:
    case Op::ArgReduce:
    case Op::Cumulate:
    case Op::ArgSort: return axis_tasks(kernel, context);
    case Op::Attention:
    case Op::AttentionGradient: return attention_tasks(kernel, context);
    case Op::Recurrence:
    case Op::RecurrenceGradient: return {recurrence_task(kernel, context)};
    case Op::Fold:
    case Op::ArgFold: return {fold_task(kernel, context)};
    case Op::Pad:
    case Op::Bitcast:
    case Op::Concatenate:
    case Op::Gather:
    case Op::Scatter:
    case Op::CheckIndex: return indexing_tasks(kernel, context);
    default:
      return {has_user_kernel(*kernel.node, context.backend()) ? user_kernel_task(kernel, context)
                                                               : control_task(kernel, context)};
  }
}

}  // namespace

Executable::Executable(const compiler::Plan& plan, Backend& backend) : backend_(backend) {
  TaskContext context(plan, backend);
  for (const compiler::Kernel& kernel : plan.kernels) {
    if (kernel.does_nothing()) continue;
    for (Task& task : tasks_for(kernel, context)) tasks_.push_back(std::move(task));
  }
  checks_ = context.checks();
  workspace_bytes_ = context.workspace_bytes();
}

std::string Executable::source() const { return Sequence::source_of(tasks_, backend_.driver().dialect()); }

void Executable::run(Bindings bindings) const {
  {
    const std::scoped_lock lock(mutex_);
    if (!sequence_) sequence_.emplace(tasks_, backend_);
  }
  Driver& driver = backend_.driver();
  const auto rethrow = [&] { checks_.rethrow(driver, bindings); };
  checks_.reset(driver, bindings);
  sequence_->queue(bindings, rethrow);
  rethrow();
}

}  // namespace stoker::gpu
