// Lists the nonzeros of a batch of sparse rows, at a cost that follows their count.
#include <algorithm>

#include "backends/cpu/job.h"
#include "graph/convert.h"

namespace stoker::cpu {

Job sparse_entries_job(const compiler::Kernel& kernel, const JobContext& context) {
  static constexpr std::int64_t kRowsAhead = 4;
  static constexpr std::int64_t kEntriesAhead = 64;
  const std::int64_t rows = kernel.inputs[0].spec.shape[0];
  const std::int64_t stored = kernel.inputs[1].spec.size();
  const std::int64_t capacity = kernel.outputs[0].spec.size();
  const auto value_bytes = static_cast<std::int64_t>(size_of(kernel.inputs[2].spec.dtype));
  Job job = context.job_for(kernel);
  job.nanoseconds = static_cast<double>(20 * rows + capacity);
  job.run = [=, in = context.addresses_of(kernel.inputs), out = context.addresses_of(kernel.outputs),
             convert = converter(kernel.inputs[2].spec.dtype, DType::Float32)](Bindings bindings,
                                                                               std::int64_t, std::int64_t) {
    const std::int32_t* spans = in[0].in<std::int32_t>(bindings);
    const std::int32_t* columns = in[1].in<std::int32_t>(bindings);
    const std::byte* values = in[2].in(bindings);
    const auto first_of = [&](std::int64_t row) {
      return std::clamp<std::int64_t>(spans[2 * row], 0, stored);
    };
    std::int64_t count = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t later = first_of(std::min(row + kRowsAhead, rows - 1));
      for (std::int64_t i = later; i < later + kEntriesAhead; i += 16) {
        __builtin_prefetch(columns + std::min(i, stored));
        __builtin_prefetch(values + std::min(i, stored) * value_bytes);
      }
      const std::int64_t first = first_of(row);
      const auto length =
          std::clamp<std::int64_t>(spans[2 * row + 1], 0, std::min(stored - first, capacity - count));
      std::fill_n(out[0].in<std::int32_t>(bindings) + count, length, static_cast<std::int32_t>(row));
      std::copy_n(columns + first, length, out[1].in<std::int32_t>(bindings) + count);
      convert(out[2].in<float>(bindings) + count, values + first * value_bytes, value_bytes, length);
      count += length;
    }
    *out[3].in<std::int32_t>(bindings) = static_cast<std::int32_t>(count);
  };
  return job;
}

}  // namespace stoker::cpu
