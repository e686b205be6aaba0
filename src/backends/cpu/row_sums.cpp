// A scatter that adds whole float32 rows: a segment sum, or an embedding's gradient.
//
// The result is made a tile of rows at a time, from updates that are first sorted by tile. An epilogue takes
// each tile from the cache, so an optimizer passes over its table once and the gradient is never stored.
#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cpu/lane_program.h"
#include "backends/cpu/memory.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

/// Whether a program leaves its arrays as they are wherever its main node gives zero, as plain SGD does.
bool rests_at_zero(const compiler::ElementProgram& program) {
  using ir::Op;
  constexpr int kZero = -1;
  constexpr int kUnknown = -2;
  std::vector<int> values;  // one of those, or the input that it equals
  for (const compiler::Instruction& instruction : program.code) {
    const auto operand = [&](std::size_t i) { return values[instruction.operands[i]]; };
    const auto value = [&] {
      switch (instruction.op) {
        case Op::Result: return kZero;
        case Op::Parameter: return instruction.operands[0];
        case Op::Copy: return operand(0);
        case Op::Add: return operand(0) == kZero ? operand(1) : operand(1) == kZero ? operand(0) : kUnknown;
        case Op::Subtract: return operand(1) == kZero ? operand(0) : kUnknown;
        case Op::Multiply: return operand(0) == kZero || operand(1) == kZero ? kZero : kUnknown;
        case Op::Negative:
        case Op::Square:
        case Op::Divide: return operand(0) == kZero ? kZero : kUnknown;
        case Op::Select: return operand(1) == operand(2) ? operand(1) : kUnknown;
        default: return kUnknown;
      }
    };
    values.push_back(value());
  }
  return std::ranges::all_of(program.outputs, [&](const auto& output) {
    const int input = values[output.instruction];
    return input >= 0 && program.inputs[input].storage == output.view.storage;
  });
}

class RowSums {
 public:
  RowSums(const compiler::Kernel& kernel, const JobContext& context)
      : inputs_(context.addresses_of(kernel.inputs)),
        rows_(kernel.node->spec.shape[1]),
        width_(kernel.node->spec.shape[2]),
        count_(kernel.inputs[1].spec.size()),
        source_rows_(kernel.inputs[2].spec.shape[1]),
        tile_bits_(std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(kTileSize / width_, 1))) -
                   1),
        starts_uniform_(kernel.inputs[0].spec.size() == 1),
        add_rows_(context.simd().rows->add_rows) {
    if (kernel.program) {
      epilogue_ = translate(*kernel.program, context);
      rests_at_zero_ = starts_uniform_ && rests_at_zero(*kernel.program);
    } else {
      result_ = context.address_of(kernel.outputs[0]);
    }
  }

  std::int64_t tiles() const { return ceil_div(rows_, std::int64_t{1} << tile_bits_); }

  double nanoseconds() const {
    const std::int64_t visited = rests_at_zero_ ? std::min(rows_, count_) : rows_;
    return static_cast<double>(count_) * (6 + 0.2 * static_cast<double>(width_)) +
           static_cast<double>(visited * width_) *
               (0.1 + (epilogue_ ? epilogue_->nanoseconds_per_position : 0));
  }

  void run(Bindings bindings, std::int64_t first, std::int64_t last) const {
    const auto [starts, updates] = sort_updates(bindings, first, last);
    std::optional<LaneRunner> epilogue;
    if (epilogue_) epilogue.emplace(*epilogue_, bindings);
    const float* start = inputs_[0].in<float>(bindings);
    const bool skips = rests_at_zero_ && *start == 0;
    auto* held =
        reinterpret_cast<float*>(thread_scratch(Scratch::Tile, (width_ << tile_bits_) * sizeof(float)));
    for (std::int64_t tile = first; tile < last; ++tile) {
      const std::span<RowUpdate> own(updates + starts[tile - first], updates + starts[tile - first + 1]);
      if (skips && own.empty()) continue;
      const std::int64_t begin = (tile << tile_bits_) * width_;
      const std::int64_t size = std::min(width_ << tile_bits_, rows_ * width_ - begin);
      float* sums = epilogue ? held : result_.in<float>(bindings) + begin;
      if (!starts_uniform_) {
        std::copy_n(start + begin, size, sums);
      } else if (std::bit_cast<std::uint32_t>(*start) == 0) {
        std::memset(sums, 0, size * sizeof(float));
      } else {
        std::fill_n(sums, size, *start);
      }
      add(own, inputs_[2].in<float>(bindings), sums, size);
      if (skips && std::ssize(own) * width_ < size / 2) {
        std::ranges::sort(own, {}, &RowUpdate::to);
        for (const RowUpdate& update :
             std::span(own.begin(), std::ranges::unique(own, {}, &RowUpdate::to).begin()))
          epilogue->run(begin + update.to * width_, width_, sums + update.to * width_);
      } else if (epilogue) {
        epilogue->run(begin, size, sums);
      }
    }
  }

 private:
  static constexpr std::int64_t kTileSize = 2048;
  /// More additions in float32 might drift.
  static constexpr std::int64_t kMostPlainUpdates = 4096;

  struct Sorted {
    const std::int32_t* starts;  // of each tile's updates
    RowUpdate* updates;
  };

  /// Those for tiles [first, last). Within a tile they keep their order.
  Sorted sort_updates(Bindings bindings, std::int64_t first, std::int64_t last) const {
    const std::int64_t tiles = last - first;
    auto* starts = reinterpret_cast<std::int32_t*>(thread_scratch(
        Scratch::Packing, (tiles + 2) * sizeof(std::int32_t) + (2 * count_ + 1) * sizeof(RowUpdate)));
    auto* sorted = reinterpret_cast<RowUpdate*>(starts + tiles + 2);
    RowUpdate* own = sorted + count_;
    const auto clamped = [](std::int32_t index, std::int64_t rows) {
      return std::clamp(index, 0, static_cast<std::int32_t>(rows - 1));
    };
    const std::int32_t* targets = inputs_[1].in<std::int32_t>(bindings);
    std::int64_t count = 0;
    for (std::int32_t i = 0; i < count_; ++i) {
      own[count] = {clamped(targets[i], rows_), i};
      count += static_cast<int>(static_cast<std::uint64_t>((own[count].to >> tile_bits_) - first) <
                                static_cast<std::uint64_t>(tiles));
    }
    std::fill_n(starts, tiles + 2, 0);
    for (const RowUpdate& update : std::span(own, count)) ++starts[(update.to >> tile_bits_) - first + 2];
    std::partial_sum(starts, starts + tiles + 2, starts);
    const std::int32_t* picks = inputs_.size() > 3 ? inputs_[3].in<std::int32_t>(bindings) : nullptr;
    for (const auto [to, from] : std::span(own, count))
      sorted[starts[(to >> tile_bits_) - first + 1]++] = {
          to & ((1 << tile_bits_) - 1), picks != nullptr ? clamped(picks[from], source_rows_) : from};
    return {starts, sorted};
  }

  void add(std::span<const RowUpdate> updates, const float* source, float* sums, std::int64_t size) const {
    if (std::ssize(updates) <= kMostPlainUpdates) return add_rows_(updates, source, width_, sums);
    auto* totals = reinterpret_cast<double*>(thread_scratch(Scratch::Scores, size * sizeof(double)));
    std::copy_n(sums, size, totals);
    for (const auto [to, from] : updates) {
      for (std::int64_t i = 0; i < width_; ++i) totals[to * width_ + i] += source[from * width_ + i];
    }
    for (std::int64_t i = 0; i < size; ++i) sums[i] = static_cast<float>(totals[i]);
  }

  std::vector<Address> inputs_;
  Address result_;
  std::shared_ptr<const LaneProgram> epilogue_;
  std::int64_t rows_, width_, count_, source_rows_;
  int tile_bits_;  // a tile has 2 to this power rows
  bool starts_uniform_, rests_at_zero_ = false;
  decltype(RowKernels::add_rows) add_rows_;
};

}  // namespace

Job row_sums_job(const compiler::Kernel& kernel, const JobContext& context) {
  const RowSums sums(kernel, context);
  Job job = context.job_for(kernel);
  job.tasks = sums.tiles();
  job.nanoseconds = sums.nanoseconds();
  job.run = [sums](Bindings bindings, std::int64_t first, std::int64_t last) {
    sums.run(bindings, first, last);
  };
  return job;
}

}  // namespace stoker::cpu
