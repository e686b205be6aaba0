// Cuts a batched matrix product into blocks for the threads, and runs its epilogue on each.
#include <algorithm>

#include "backends/cpu/lane_program.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/offset_iterator.h"
#include "backends/cpu/simd/thin_products.h"
#include "graph/elements.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

using compiler::StridedAxes;

struct Operand {
  Address address;
  StridedAxes batch;
  std::int64_t row_stride, column_stride;

  template <class T>
  Matrix<const T> matrix(Bindings bindings, std::int64_t number) const {
    return {address.in<const T>(bindings) + OffsetIterator(batch, number).next(), row_stride, column_stride};
  }
};

/// Cuts `extent` into a multiple of `parts` pieces, if it has that many `units`. They differ by one unit at
/// most, and none is longer than `most`.
class Cut {
 public:
  std::int64_t count = 1;

  Cut() = default;
  Cut(std::int64_t extent, std::int64_t parts, std::int64_t unit, std::int64_t most)
      : count(std::min(ceil_div(extent, unit), round_up(ceil_div(extent, most), parts))),
        extent_(extent),
        unit_(unit) {}

  std::int64_t start_of(std::int64_t piece) const {
    return std::min(extent_, ceil_div(extent_, unit_) * piece / count * unit_);
  }

 private:
  std::int64_t extent_ = 1, unit_ = 1;
};

struct Product {
  Operand a, b;
  std::int64_t batches, rows, columns, depth;
  std::optional<compiler::LeftOperand> gathered;  // in place of the strides of `a`, which are then 0
  std::int64_t depth_parts = 1;
  Cut row_cut, column_cut;
  bool joins_tasks = false;  // consecutive ones make one block
  Address result;            // unless there is an epilogue
  std::shared_ptr<const LaneProgram> epilogue;
  const GemmKernels* kernels = nullptr;
  bool is_narrow = false;

  std::int64_t size() const { return batches * rows * columns; }
};

/// A deep product with few rows is cut along its depth, and the parts are summed afterwards. That
/// way a thread reads the same contiguous rows of a layer's weights as it updates. The shape alone
/// decides, so that the sum is the same for any number of threads.
std::int64_t parts_for_threads(const Product& p) {
  constexpr std::int64_t kMostParts = 16;
  constexpr std::int64_t kLeastWork = std::int64_t{1} << 20;
  const std::int64_t shortest = std::max<std::int64_t>(128, 4 * p.rows);
  std::int64_t parts = 1;
  // A few very wide rows are shared by their columns, so that a transposed operand is read in one pass.
  if (p.rows <= kThinRows && p.columns >= 4 * kThinColumns) return parts;
  if (p.batches > 1 || p.size() < kLeastWork / std::max<std::int64_t>(p.depth, 1)) return parts;
  while (parts < kMostParts && p.depth / (2 * parts) >= shortest) parts *= 2;
  return parts;
}

/// Each part is one chain of float32 additions, and a long one drifts. Wide products get longer chains, so
/// that their parts stay small beside their operands.
std::int64_t choose_depth_parts(const Product& p) {
  const std::int64_t chain = std::max<std::int64_t>(1024, 16 * std::min(p.rows, p.columns));
  const std::int64_t parts = parts_for_threads(p);
  return p.depth > 2 * chain * parts ? round_up(p.depth / chain, parts) : parts;
}

void cut_into_blocks(Product& p, int threads) {
  constexpr std::int64_t kColumnUnit = 64;
  const std::int64_t parts = ceil_div(threads, p.batches * p.depth_parts);
  // Threads that write parts of the same rows prefetch each other's lines. That is worth it only if the rows
  // are too few to share, or the right operand is over half the size of the result.
  constexpr std::int64_t kLeastRowsInAPart = 32;
  const bool has_few_rows = p.rows < std::max(parts * kLeastRowsInAPart, 2 * p.depth);
  const bool cuts_columns = has_few_rows && p.columns > p.rows && p.columns >= parts * kColumnUnit;
  const bool holds_rows = ceil_div(p.depth, p.depth_parts) > kGemmDepth;
  const bool is_thin = p.rows <= kThinRows && p.b.column_stride == 1 && !p.is_narrow;
  p.column_cut = Cut(p.columns, cuts_columns ? parts : 1, kColumnUnit, is_thin ? kThinColumns : kGemmColumns);
  constexpr std::int64_t kRowsInATask = 48;
  p.joins_tasks = !holds_rows && p.column_cut.count == 1;
  // Whole register tiles, where there are enough to share evenly.
  const std::int64_t row_unit = p.rows < 2 * parts * kRowsInATask ? 1 : p.is_narrow ? 32 : 6;
  p.row_cut = Cut(p.rows, cuts_columns ? 1 : parts, row_unit,
                  p.joins_tasks ? round_up(kRowsInATask, row_unit)
                  : holds_rows  ? kGemmRows
                                : 2 * kGemmRows);
}

/// Integer and complex products.
template <class T>
void multiply_plainly(const GemmBlock<T>& block) {
  for (std::int64_t i = 0; i < block.rows; ++i) {
    T* row = block.epilogue ? reinterpret_cast<T*>(thread_scratch(Scratch::Tile, block.columns * sizeof(T)))
                            : block.c.at(i, 0);
    std::fill_n(row, block.columns, T(0));
    const auto& [axes, first_row, first_k] = block.gathering;
    for (std::int64_t k = 0; k < block.depth; ++k) {
      const T left = axes != nullptr ? block.a.data[OffsetIterator(axes->rows, first_row + i).next() +
                                                    OffsetIterator(axes->depth, first_k + k).next()]
                                     : *block.a.at(i, k);
      for (std::int64_t j = 0; j < block.columns; ++j) row[j] += left * *block.b.at(k, j);
    }
    if (block.epilogue) block.epilogue(i, 1, row);
  }
}

template <class T, class Out>
void multiply_blocks(const Product& p, void (*multiply)(const GemmBlock<T, Out>&), Bindings bindings,
                     std::int64_t first, std::int64_t last) {
  std::optional<LaneRunner> epilogue;
  // The next strip's rows arrive from memory while its products are computed.
  constexpr std::int64_t kRowsAhead = 6;
  if (p.epilogue)
    epilogue.emplace(*p.epilogue, bindings, std::max<std::int64_t>(kRowsAhead * p.columns, 1536));
  for (std::int64_t task = first, tasks = 1; task < last; task += tasks) {
    if (p.joins_tasks) tasks = std::min(last - task, p.row_cut.count - task % p.row_cut.count);
    const std::int64_t column_piece = task % p.column_cut.count;
    const std::int64_t row_piece = task / p.column_cut.count % p.row_cut.count;
    const std::int64_t column = p.column_cut.start_of(column_piece);
    const std::int64_t row = p.row_cut.start_of(row_piece);
    const std::int64_t layer =
        task / (p.column_cut.count * p.row_cut.count);  // a part of the depth, of one batch
    const std::int64_t batch = layer % p.batches;
    const std::int64_t part = layer / p.batches;
    const std::int64_t k = p.depth * part / p.depth_parts;
    const std::int64_t corner = (layer * p.rows + row) * p.columns + column;
    GemmBlock<T, Out> block{
        .rows = p.row_cut.start_of(row_piece + tasks) - row,
        .columns = p.column_cut.start_of(column_piece + 1) - column,
        .depth = p.depth * (part + 1) / p.depth_parts - k,
        .a = p.a.matrix<T>(bindings, batch).from(row, k),
        .b = p.b.matrix<T>(bindings, batch).from(k, column),
        .gathering = {p.gathered ? &*p.gathered : nullptr, row, k},
    };
    const auto finish_rows = [&](std::int64_t first_row, std::int64_t rows, const Out* values) {
      if (block.columns == p.columns)
        return epilogue->run(corner + first_row * p.columns, rows * p.columns, values);
      for (std::int64_t i = 0; i < rows; ++i)
        epilogue->run(corner + (first_row + i) * p.columns, block.columns, values + i * block.columns);
    };
    if (epilogue) {
      block.epilogue = finish_rows;
    } else {
      block.c = {p.result.in<Out>(bindings) + corner, p.columns, 1};
    }
    multiply(block);
  }
}

/// Sums the parts of a product that was cut along its depth, and finishes it.
Job sum_parts_job(const Product& p, const compiler::Storage& parts, Job job, const RowKernels* kernels) {
  constexpr std::int64_t kRun = 4 * kMostTilePositions;
  const std::int64_t size = p.size();
  job.reads.push_back(parts);
  job.tasks = ceil_div(size, kRun);
  job.nanoseconds = static_cast<double>(size) * (0.05 * static_cast<double>(p.depth_parts) +
                                                 (p.epilogue ? p.epilogue->nanoseconds_per_position : 0));
  job.run = [=, from = Address{parts.binding, parts.offset}](Bindings bindings, std::int64_t first,
                                                             std::int64_t last) {
    std::optional<LaneRunner> epilogue;
    if (p.epilogue) epilogue.emplace(*p.epilogue, bindings);
    alignas(64) std::array<float, kRun> held;
    for (std::int64_t begin = first * kRun; begin < std::min(size, last * kRun); begin += kRun) {
      const std::int64_t count = std::min(kRun, size - begin);
      float* sums = epilogue ? held.data() : p.result.in<float>(bindings) + begin;
      kernels->sum_each_column(from.in<float>(bindings) + begin, p.depth_parts, size, count, sums);
      if (epilogue) epilogue->run(begin, count, sums);
    }
  };
  return job;
}

Product describe_product(const compiler::Kernel& kernel, const JobContext& context) {
  const auto a = compiler::LeftOperand::of(*kernel.node, kernel.inputs[0]);
  const compiler::View& b = kernel.inputs[1];
  Product p{{context.address_of(kernel.inputs[0]), a.batch, a.is_matrix() ? a.rows.strides[0] : 0,
             a.is_matrix() ? a.depth.strides[0] : 0},
            {context.address_of(b), {b, 0, rank_of(b.spec.shape) - 2}, b.strides.end()[-2], b.strides.back()},
            a.batch.size(),
            a.rows.size(),
            b.spec.shape.back(),
            a.depth.size()};
  if (!a.is_matrix()) p.gathered = a;
  p.kernels = context.simd().gemm;
  p.is_narrow = b.spec.dtype != kernel.node->spec.dtype;
  if (kernel.program) {
    p.epilogue = translate(*kernel.program, context);
  } else {
    p.result = context.address_of(kernel.outputs[0]);
  }
  if (kernel.node->spec.dtype == DType::Float32) p.depth_parts = choose_depth_parts(p);
  if (p.columns == 1 && !p.gathered) {
    // A column would fill one lane of each vector. Its transpose is the same in memory.
    std::swap(p.a, p.b);
    std::swap(p.rows, p.columns);
    std::swap(p.a.row_stride, p.a.column_stride);
    std::swap(p.b.row_stride, p.b.column_stride);
  }
  return p;
}

}  // namespace

std::vector<Job> matmul_jobs(const compiler::Kernel& kernel, JobContext& context) {
  Product p = describe_product(kernel, context);
  std::vector<Job> jobs{context.job_for(kernel)};
  if (p.depth_parts > 1) {
    const compiler::Storage parts =
        context.borrow_workspace(p.depth_parts * p.size() * static_cast<std::int64_t>(sizeof(float)));
    jobs.push_back(sum_parts_job(p, parts, jobs[0], context.simd().rows));
    jobs[0].writes = {parts};
    p.epilogue = nullptr;
    p.result = {parts.binding, parts.offset};
  }

  constexpr std::int64_t kRowsThatHideLoads = 4;
  Job& job = jobs[0];
  job.nanoseconds = p.kernels->nanoseconds_per_multiply_add * (p.is_narrow ? 0.4 : 1) *
                    static_cast<double>(p.batches * std::max(p.rows, kRowsThatHideLoads)) *
                    static_cast<double>(round_up(p.columns, 16)) * static_cast<double>(p.depth);
  if (p.epilogue) job.nanoseconds += p.epilogue->nanoseconds_per_position * static_cast<double>(p.size());
  cut_into_blocks(p, threads_worth(job.nanoseconds, context.machine().threads));
  job.tasks = p.batches * p.depth_parts * p.row_cut.count * p.column_cut.count;
  const auto run_with = [&](auto multiply) {
    job.run = [p, multiply](Bindings bindings, std::int64_t first, std::int64_t last) {
      multiply_blocks(p, multiply, bindings, first, last);
    };
  };
  switch (kernel.inputs[0].spec.dtype) {
    case DType::BFloat16: run_with(context.simd().narrow().bf16); break;
    case DType::Int8: run_with(context.simd().narrow().i8); break;
    case DType::Float32: run_with(p.kernels->f32); break;
    case DType::Float64: run_with(p.kernels->f64); break;
    default: visit_compute_type(kernel.node->spec.dtype, [&]<class T>(T) { run_with(&multiply_plainly<T>); });
  }
  return jobs;
}

}  // namespace stoker::cpu
