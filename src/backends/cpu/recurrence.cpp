// A thread takes some rows of the batch through every step, and waits for no other on the way.
#include "graph/composites/recurrence.h"

#include "backends/cpu/job.h"
#include "graph/shapes.h"

namespace stoker::cpu {

Job recurrence_job(const compiler::Kernel& kernel, const JobContext& context) {
  const ir::RecurrenceDims dims(*kernel.node);
  Job job = context.job_for(kernel);
  job.nanoseconds = static_cast<double>(dims.steps * dims.batch * dims.gates() * round_up(dims.units, 16)) *
                    (0.5 + 0.012 * static_cast<double>(dims.units));
  // Each task streams all the weights at every step, which only many rows repay.
  constexpr std::int64_t kEnoughRows = 6;
  const std::int64_t threads = threads_worth(job.nanoseconds, context.machine().threads);
  job.tasks = std::min(dims.batch, dims.batch >= 2 * threads * kEnoughRows ? 2 * threads : threads);
  job.run = [dims, tasks = job.tasks, inputs = context.addresses_of(kernel.inputs),
             results = context.addresses_of(kernel.outputs),
             run = context.simd().recurrence->run](Bindings bindings, std::int64_t first, std::int64_t last) {
    const auto input = [&](int place) { return inputs[place].in<const float>(bindings); };
    RecurrenceRows rows{.dims = &dims,
                        .first = dims.batch * first / tasks,
                        .last = dims.batch * last / tasks,
                        .sums = input(ir::RecurrenceDims::kSums),
                        .weights = input(ir::RecurrenceDims::kWeights),
                        .result_sums = results.back().in<float>(bindings)};
    if (dims.has_mask) rows.mask = inputs[dims.mask_place()].in<const std::uint8_t>(bindings);
    if (dims.has_dropout) rows.dropout = input(dims.dropout_place());
    for (int i = 0; i < dims.states(); ++i) {
      rows.state[i] = input(ir::RecurrenceDims::kState + i);
      rows.result_state[i] = results[i].in<float>(bindings);
      if (i < dims.state_gradients) rows.gradient[i] = input(dims.gradient_place() + i);
    }
    run(rows);
  };
  return job;
}

}  // namespace stoker::cpu
