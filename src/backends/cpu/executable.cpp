#include "backends/cpu/executable.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "backends/cpu/denormals.h"
#include "runtime/kernel_site.h"
#include "runtime/thread_pool.h"

namespace stoker::cpu {
namespace {

using ir::Op;

const runtime::Site kGathering{runtime::Activity::Input, "gathering a batch"};

std::vector<Job> jobs_for(const compiler::Kernel& kernel, JobContext& context) {
  if (!kernel.node) return {element_job(kernel, context)};
  switch (kernel.node->op) {
    case Op::Matmul: return matmul_jobs(kernel, context);
    case Op::Reduce:
    case Op::ArgReduce:
    case Op::Cumulate:
    case Op::ArgSort: return axis_jobs(kernel, context);
    case Op::Softmax:
    case Op::LogSoftmax:
    case Op::SparseCrossEntropy: return {softmax_job(kernel, context)};
    case Op::Attention:
    case Op::AttentionGradient: return {attention_job(kernel, context)};
    case Op::Recurrence:
    case Op::RecurrenceGradient: return {recurrence_job(kernel, context)};
    case Op::Fold:
    case Op::ArgFold: return {fold_job(kernel, context)};
    case Op::Pad: return {pad_job(kernel, context)};
    case Op::Bitcast:
    case Op::Concatenate:
    case Op::Gather:
    case Op::Scatter:
    case Op::CheckIndex: return {indexing_job(kernel, context)};
    default: return {control_job(kernel, context)};
  }
}

/// Keeps the first exception of a team, whose members must go on to meet each other.
class FirstFailure {
 public:
  void attempt(const auto& work) {
    if (failed_.load(std::memory_order_relaxed)) return;
    try {
      work();
    } catch (...) {
      if (!failed_.exchange(true)) exception_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::atomic<bool> failed_{false};
  std::exception_ptr exception_;
};

void run_stages(const std::vector<Stage>& stages, Bindings bindings, Prologue prologue) {
  const int threads = static_cast<int>(stages[0].size());
  FirstFailure failure;
  runtime::run_team(threads, [&, bindings](const runtime::Teammate& me) {
    const FlushDenormals flush;
    runtime::Span span;
    if (prologue) {
      span.become(kGathering);
      failure.attempt([&] { prologue(me.index(), me.team_size()); });
      me.meet();
    }
    for (const Stage& stage : stages) {
      if (&stage != stages.data()) me.meet();
      failure.attempt([&] {
        for (int thread = me.index(); thread < threads; thread += me.team_size()) {
          for (const auto& [job, first, last, width] : stage[thread]) {
            if (runtime::is_profiling())
              span.become(*job->site, static_cast<float>(last - first) / static_cast<float>(job->tasks),
                          std::min(width, me.team_size()));
            job->run(bindings, first, last);
          }
        }
      });
    }
  });
  failure.rethrow();
}

}  // namespace

Executable::Executable(const compiler::Plan& plan, Machine machine) {
  JobContext context(plan, machine);
  for (const compiler::Kernel& kernel : plan.kernels) {
    if (kernel.does_nothing()) continue;
    auto site = runtime::site_of(kernel, plan);
    for (Job& job : jobs_for(kernel, context)) {
      job.site = site;
      jobs_.push_back(std::move(job));
      site = runtime::without_work(*site);
    }
  }
  workspace_bytes_ = context.workspace_bytes();

  for (auto first = jobs_.cbegin();;) {
    const auto alone = std::find_if(first, jobs_.cend(), [](const Job& job) { return job.runs_alone; });
    const bool is_last = alone == jobs_.cend();
    passages_.push_back({deal_jobs({first, alone}, machine), is_last ? nullptr : &*alone});
    if (is_last) break;
    first = alone + 1;
  }
}

void Executable::run_after(Prologue prologue, Bindings bindings) const {
  for (const Passage& passage : passages_) {
    run_stages(passage.stages, bindings, std::exchange(prologue, {}));
    if (passage.then_alone == nullptr) continue;
    const runtime::Span span(*passage.then_alone->site);
    passage.then_alone->run(bindings, 0, 1);
  }
}

}  // namespace stoker::cpu
