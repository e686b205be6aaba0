// Float32 sums along one axis. A prologue makes the terms a few at a time, and they are never stored.
#include <algorithm>
#include <array>

#include "backends/cpu/lane_program.h"
#include "backends/cpu/memory.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

constexpr std::int64_t kSummedColumns = 256;
constexpr std::int64_t kTermsAtOnce = 4096;

/// Each line is cut into `parts`, which give a result each. A task is a strip of columns of one part.
struct Summation {
  AxisSplit split;
  std::int64_t parts = 1;
  Address in, out;
  std::shared_ptr<const LaneProgram> prologue;  // in place of `in`
  const RowKernels* kernels = nullptr;

  std::int64_t strips() const { return ceil_div(split.inner, kSummedColumns); }
  std::int64_t tasks() const { return split.outer * parts * strips(); }
};

/// One thread's share of a summation. With and without a prologue, the additions have the same order.
class Summer {
 public:
  Summer(const Summation& work, Bindings bindings)
      : work_(work),
        terms_(work.prologue ? nullptr : work.in.in<float>(bindings)),
        sums_(work.out.in<float>(bindings)) {
    if (work.prologue) prologue_.emplace(*work.prologue, bindings);
  }

  void run(std::int64_t first, std::int64_t last) const {
    const auto [outer, extent, inner] = work_.split;
    if (inner == 1 && work_.parts == 1) {
      const std::int64_t group = prologue_ ? std::max<std::int64_t>(kTermsAtOnce / extent, 1) : last;
      for (std::int64_t row = first; row < last; row += group)
        sum_rows(row * extent, std::min(group, last - row), extent, sums_ + row);
      return;
    }
    for (std::int64_t task = first; task < last; ++task) {
      const std::int64_t column = task % work_.strips() * kSummedColumns;
      const std::int64_t piece = task / work_.strips();
      const std::int64_t part = piece % work_.parts;
      const std::int64_t begin = extent * part / work_.parts;
      const std::int64_t rows = extent * (part + 1) / work_.parts - begin;
      const std::int64_t start = (piece / work_.parts * extent + begin) * inner + column;
      float* sums = sums_ + piece * inner + column;
      inner == 1 ? sum_rows(start, 1, rows, sums)
                 : sum_columns(start, rows, std::min(kSummedColumns, inner - column), sums);
    }
  }

 private:
  static float* scratch(std::int64_t count) {
    return reinterpret_cast<float*>(thread_scratch(Scratch::Tile, count * sizeof(float)));
  }

  void sum_rows(std::int64_t start, std::int64_t rows, std::int64_t length, float* sums) const {
    const float* terms = prologue_ ? scratch(rows * length) : terms_ + start;
    if (prologue_) prologue_->run(start, rows * length, terms);
    work_.kernels->sum_each_row(terms, rows, length, sums);
  }

  void sum_columns(std::int64_t start, std::int64_t rows, std::int64_t columns, float* sums) const {
    const std::int64_t stride = work_.split.inner;
    if (!prologue_) return work_.kernels->sum_each_column(terms_ + start, rows, stride, columns, sums);
    if (rows > kLongestChain && rows * columns > kTermsAtOnce) {
      std::array<float, kSummedColumns> later;
      sum_columns(start, rows / 2, columns, sums);
      sum_columns(start + rows / 2 * stride, rows - rows / 2, columns, later.data());
      for (std::int64_t i = 0; i < columns; ++i) sums[i] += later[i];
      return;
    }
    float* terms = scratch(rows * columns);
    if (columns == stride) prologue_->run(start, rows * columns, terms);
    for (std::int64_t row = 0; row < rows && columns != stride; ++row)
      prologue_->run(start + row * stride, columns, terms + row * columns);
    work_.kernels->sum_each_column(terms, rows, columns, columns, sums);
  }

  const Summation& work_;
  const float* terms_;
  float* sums_;
  std::optional<LaneRunner> prologue_;
};

/// A sum with few results and many terms is cut into parts for the threads. The shape alone decides how.
std::int64_t parts_of_sum(const Summation& work) {
  constexpr std::int64_t kMostTasks = 16;
  constexpr std::int64_t kLeastTerms = 1 << 14;
  const auto [outer, extent, inner] = work.split;
  std::int64_t parts = 1;
  while (2 * parts * outer * work.strips() <= kMostTasks && extent >= 32 * parts &&
         extent * std::min(inner, kSummedColumns) >= 2 * parts * kLeastTerms)
    parts *= 2;
  return parts;
}

Job summing(const Summation& work, Job job) {
  const auto [outer, extent, inner] = work.split;
  job.tasks = work.tasks();
  job.nanoseconds = static_cast<double>(outer * extent * inner) *
                    (0.05 + (work.prologue ? work.prologue->nanoseconds_per_position : 0));
  job.run = [work](Bindings bindings, std::int64_t first, std::int64_t last) {
    Summer(work, bindings).run(first, last);
  };
  return job;
}

}  // namespace

std::vector<Job> sum_jobs(const compiler::Kernel& kernel, JobContext& context) {
  Summation work{.split = split_at(kernel.input_specs()[0].shape, kernel.node->axis()),
                 .out = context.address_of(kernel.outputs[0]),
                 .kernels = context.simd().rows};
  if (kernel.program) {
    work.prologue = translate(*kernel.program, context);
  } else {
    work.in = context.address_of(kernel.inputs[0]);
  }
  Job job = context.job_for(kernel);
  work.parts = parts_of_sum(work);
  if (work.parts == 1) return {summing(work, job)};

  const compiler::Storage held =
      context.borrow_workspace(work.parts * static_cast<std::int64_t>(kernel.node->spec.bytes()));
  const Summation rest{{work.split.outer, work.parts, work.split.inner},
                       1,
                       {held.binding, held.offset},
                       work.out,
                       nullptr,
                       work.kernels};
  work.out = rest.in;
  job.writes.push_back(held);
  return {summing(work, job),
          summing(rest, {.reads = {held}, .writes = context.storages_of(kernel.outputs)})};
}

}  // namespace stoker::cpu
