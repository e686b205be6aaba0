// The float32 softmax family. Exponentials run over many rows at once, so that short rows fill vectors.
#include <algorithm>
#include <array>

#include "backends/cpu/job.h"
#include "backends/cpu/memory.h"

namespace stoker::cpu {
namespace {

using ir::Op;

constexpr std::int64_t kMostRows = 64;
constexpr std::int64_t kElementsInL1 = 4096;

struct Softmax {
  Op op;
  Address logits, labels, out;
  std::int64_t classes;
  const RowKernels* rows;
  TileFunction exp, log;

  void run_group(Bindings bindings, std::int64_t first, std::int64_t count) const {
    const std::int64_t size = count * classes;
    const float* x = logits.in<float>(bindings) + first * classes;
    if (op == Op::Softmax) {
      float* y = out.in<float>(bindings) + first * classes;
      rows->subtract_row_max(x, count, classes, y);
      exp(y, y, y, y, size);
      rows->divide_by_row_sum(y, count, classes);
      return;
    }

    auto* shifted = reinterpret_cast<float*>(thread_scratch(Scratch::Tile, 2 * size * sizeof(float)));
    float* powers = shifted + size;
    std::array<float, kMostRows> log_sums{};
    rows->subtract_row_max(x, count, classes, shifted);
    exp(powers, shifted, shifted, shifted, size);
    rows->sum_each_row(powers, count, classes, log_sums.data());
    log(log_sums.data(), log_sums.data(), nullptr, nullptr, count);
    for (std::int64_t i = 0; i < count; ++i) {
      const float* row = shifted + i * classes;
      if (op == Op::LogSoftmax) {
        std::transform(row, row + classes, out.in<float>(bindings) + (first + i) * classes,
                       [&](float v) { return v - log_sums[i]; });
      } else {
        const std::int64_t label =
            std::clamp<std::int64_t>(labels.in<std::int32_t>(bindings)[first + i], 0, classes - 1);
        out.in<float>(bindings)[first + i] = log_sums[i] - row[label];
      }
    }
  }
};

}  // namespace

Job softmax_job(const compiler::Kernel& kernel, const JobContext& context) {
  const ArraySpec& logits = kernel.inputs[0].spec;
  const SimdKernels& simd = context.simd();
  const Softmax softmax{kernel.node->op,
                        context.address_of(kernel.inputs[0]),
                        context.address_of(kernel.inputs.back()),
                        context.address_of(kernel.outputs[0]),
                        logits.shape.back(),
                        simd.rows,
                        simd.math->find(Op::Exp),
                        simd.math->find(Op::Log)};
  const std::int64_t group = std::clamp<std::int64_t>(kElementsInL1 / softmax.classes, 1, kMostRows);
  Job job = context.job_for(kernel);
  job.tasks = logits.size() / softmax.classes;
  job.nanoseconds = 0.5 * static_cast<double>(logits.size()) + 8 * static_cast<double>(job.tasks);
  job.run = [softmax, group](Bindings bindings, std::int64_t first, std::int64_t last) {
    for (std::int64_t row = first; row < last; row += group)
      softmax.run_group(bindings, row, std::min(group, last - row));
  };
  return job;
}

}  // namespace stoker::cpu
