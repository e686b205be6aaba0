// A thread takes some rows of the batch through every step, and meets no other on the way.
#include "graph/recurrence.h"

#include "backends/cpu/job.h"
#include "graph/shapes.h"

namespace stoker::cpu {

Job recurrence_job(const compiler::Kernel& kernel, const JobContext& context) {
  const ir::RecurrenceLayout layout(*kernel.node);
  Job job = context.job_for(kernel);
  job.nanoseconds =
      static_cast<double>(layout.steps * layout.batch * layout.gates() * round_up(layout.units, 16)) *
      (0.5 + 0.012 * static_cast<double>(layout.units));
  // Each task streams all the weights at every step, which only many rows repay.
  constexpr std::int64_t kEnoughRows = 6;
  const std::int64_t threads = threads_worth(job.nanoseconds, context.machine().threads);
  job.tasks = std::min(layout.batch, layout.batch >= 2 * threads * kEnoughRows ? 2 * threads : threads);
  job.run = [layout, tasks = job.tasks, inputs = context.addresses_of(kernel.inputs),
             results = context.addresses_of(kernel.outputs),
             run = context.simd().recurrence->run](Bindings bindings, std::int64_t first, std::int64_t last) {
    const auto input = [&](int place) { return inputs[place].in<const float>(bindings); };
    RecurrenceRows rows{.layout = &layout,
                        .first = layout.batch * first / tasks,
                        .last = layout.batch * last / tasks,
                        .sums = input(ir::RecurrenceLayout::kSums),
                        .weights = input(ir::RecurrenceLayout::kWeights),
                        .result_sums = results.back().in<float>(bindings)};
    if (layout.has_mask) rows.mask = inputs[layout.mask_place()].in<const std::uint8_t>(bindings);
    if (layout.has_dropout) rows.dropout = input(layout.dropout_place());
    for (int i = 0; i < layout.states(); ++i) {
      rows.state[i] = input(ir::RecurrenceLayout::kState + i);
      rows.result_state[i] = results[i].in<float>(bindings);
      if (i < layout.state_gradients) rows.gradient[i] = input(layout.gradient_place() + i);
    }
    run(rows);
  };
  return job;
}

}  // namespace stoker::cpu
