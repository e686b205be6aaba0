#include "backends/cpu/executable.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <unordered_map>

#include "backends/cpu/denormals.h"
#include "backends/cpu/first_failure.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/work_stealing.h"
#include "compile/schedule.h"
#include "graph/text.h"
#include "runtime/kernel_site.h"
#include "runtime/thread_pool.h"

namespace stoker::cpu {
namespace {

using ir::Op;

const runtime::Site kGathering{runtime::Activity::Input, "gathering a batch"};

bool is_parallel_map(const ir::Node& scan) {
  const ir::ScanAttributes loop = ir::ScanAttributes::of(scan);
  return loop.carried == 0 && loop.length > 1 && !loop.counted && !compiler::can_fail(scan);
}

std::vector<Job> jobs_for(const compiler::Kernel& kernel, JobContext& context) {
  if (!kernel.node) return {element_job(kernel, context)};
  switch (kernel.node->op) {
    case Op::Matmul: return matmul_jobs(kernel, context);
    case Op::Reduce:
      if (kernel.node->combine() == ir::Combine::Sum && kernel.node->spec.dtype == DType::Float32)
        return sum_jobs(kernel, context);
      [[fallthrough]];
    case Op::ArgReduce:
    case Op::Cumulate:
    case Op::ArgSort: return {axis_job(kernel, context)};
    case Op::Softmax:
    case Op::LogSoftmax:
    case Op::SparseCrossEntropy: return {softmax_job(kernel, context)};
    case Op::Attention:
    case Op::AttentionGradient: return {attention_job(kernel, context)};
    case Op::Recurrence:
    case Op::RecurrenceGradient: return {recurrence_job(kernel, context)};
    case Op::Fold:
    case Op::ArgFold: return {fold_job(kernel, context)};
    case Op::SparseInputGradient:
    case Op::SparseKernelGradient: return {sparse_convolution_job(kernel, context)};
    case Op::WinogradWeights:
    case Op::WinogradConv:
    case Op::WinogradKernelGradient: return {winograd_job(kernel, context)};
    case Op::SparseEntries: return {sparse_entries_job(kernel, context)};
    case Op::Pad: return {pad_job(kernel, context)};
    case Op::Scatter:
      if (ir::sums_rows(*kernel.node, kernel.inputs[1].spec)) return {row_sums_job(kernel, context)};
      [[fallthrough]];
    case Op::Bitcast:
    case Op::Concatenate:
    case Op::Gather:
    case Op::CheckIndex: return {indexing_job(kernel, context)};
    case Op::Scan:
      if (is_parallel_map(*kernel.node)) return {map_job(kernel, context)};
      [[fallthrough]];
    case Op::Cond:
    case Op::While:
    case Op::Opaque: return {control_job(kernel, context)};
    default: throw NotImplementedError(text("the CPU has no kernel for ", ir::name_of(kernel.node->op)));
  }
}

void run_shares(const std::vector<Share>& shares, Bindings bindings, TaskCounter* counters, int team_size,
                int side_by_side, runtime::Span& span) {
  const auto runner_of = [&](const Share& share) {
    return [&](std::int64_t first, std::int64_t last) {
      if (runtime::is_profiling())
        span.become(*share.job->site, static_cast<float>(last - first) / static_cast<float>(share.job->tasks),
                    std::min(share.width, team_size) * side_by_side);
      share.job->run(bindings, first, last);
    };
  };
  for (const Share& share : shares) {
    share.first_counter < 0 ? runner_of(share)(share.first_task, share.last_task)
                            : take_from(share, share.part, counters, runner_of(share));
  }
  constexpr int kNeighbours = 3;
  for (const Share& share : shares) {
    for (int i = 1; share.first_counter >= 0 && i < std::min(share.width, kNeighbours + 1); ++i)
      take_from(share, (share.part + i) % share.width, counters, runner_of(share));
  }
}

void run_stages(const std::vector<Stage>& stages, Bindings bindings, Prologue prologue, int counter_count,
                int side_by_side) {
  TaskCounter* counters = nullptr;
  if (counter_count > 0) {
    counters = reinterpret_cast<TaskCounter*>(
        thread_scratch(Scratch::TaskCounters, counter_count * sizeof(TaskCounter)));
    std::uninitialized_default_construct_n(counters, counter_count);
  }
  const int threads = static_cast<int>(stages[0].size());
  FirstFailure failure;
  runtime::run_team(threads, [&, bindings](const runtime::TeamMember& me) {
    const FlushDenormals flush;
    runtime::Span span;
    if (prologue) {
      span.become(kGathering);
      failure.attempt([&] { prologue(me.index(), me.team_size()); });
      me.barrier();
    }
    for (const Stage& stage : stages) {
      if (&stage != stages.data()) me.barrier();
      failure.attempt([&] {
        for (int thread = me.index(); thread < threads; thread += me.team_size())
          run_shares(stage[thread], bindings, counters, me.team_size(), side_by_side, span);
      });
    }
  });
  failure.rethrow();
}

}  // namespace

Executable::Executable(const compiler::Plan& plan, Machine machine) : side_by_side_(machine.side_by_side) {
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
    segments_.push_back({assign_jobs({first, alone}, machine), is_last ? nullptr : &*alone});
    assign_counters(segments_.back().stages);
    if (is_last) break;
    first = alone + 1;
  }
}

void Executable::assign_counters(std::vector<Stage>& stages) {
  // A shorter share gains more from keeping its data in one cache.
  constexpr double kLongShare = 40'000;
  std::unordered_map<const Job*, int> firsts;
  for (Stage& stage : stages)
    for (std::vector<Share>& shares : stage)
      for (Share& share : shares) {
        if (share.width == 1 || share.job->nanoseconds < kLongShare * share.width) continue;
        const auto [entry, is_new] = firsts.try_emplace(share.job, counters_);
        counters_ += is_new ? share.width : 0;
        share.first_counter = entry->second;
      }
}

double Executable::nanoseconds() const {
  double total = 0;
  for (const Job& job : jobs_) total += job.nanoseconds;
  return total;
}

void Executable::run_after(Prologue prologue, Bindings bindings) const {
  for (const Segment& segment : segments_) {
    run_stages(segment.stages, bindings, std::exchange(prologue, {}), counters_, side_by_side_);
    if (segment.then_alone == nullptr) continue;
    const runtime::Span span(*segment.then_alone->site);
    segment.then_alone->run(bindings, 0, 1);
  }
}

}  // namespace stoker::cpu
