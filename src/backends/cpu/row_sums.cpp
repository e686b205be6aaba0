// A scatter that adds whole float32 rows: a segment sum, an embedding's gradient, or a sparse product.
//
// The result is made a tile of rows at a time, from updates that are first sorted by tile. An epilogue takes
// each tile from the cache, so an optimizer passes over its table once and the gradient is never stored.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "backends/cpu/lane_program.h"
#include "backends/cpu/memory.h"
#include "compile/resting.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

/// Sorts by `key`, a number of `bits` bits, and keeps the order of equals. The cost follows the count of
/// updates, however many rows there are. `spare` has room for as many, and either may hold the result.
std::span<RowUpdate> radix_sort(std::span<RowUpdate> updates, RowUpdate* spare, int bits, const auto& key) {
  constexpr int kWidestDigit = 11;
  if (std::ranges::is_sorted(updates, {}, key)) return updates;
  const auto digit_bits = static_cast<int>(ceil_div(bits, ceil_div(bits, kWidestDigit)));
  std::array<std::int32_t, (1 << kWidestDigit) + 1> all_starts;  // NOLINT(*-member-init)
  const std::span starts = std::span(all_starts).first((1 << digit_bits) + 1);
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [&](const RowUpdate& update) {
      return (key(update) >> shift) & ((1 << digit_bits) - 1);
    };
    std::ranges::fill(starts, 0);
    for (const RowUpdate& update : updates) ++starts[digit(update) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (const RowUpdate& update : updates) spare[starts[digit(update)]++] = update;
    updates = {std::exchange(spare, updates.data()), updates.size()};
  }
  return updates;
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
      rests_at_zero_ = starts_uniform_ && compiler::rests_at_zero(*kernel.program);
      if (rests_at_zero_) tables_ = context.addresses_of(kernel.writes());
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

  void run(Bindings bindings, std::int64_t first_tile, std::int64_t last_tile) const {
    const std::int64_t count =
        inputs_.size() > 5 ? std::clamp<std::int64_t>(*inputs_[5].in<std::int32_t>(bindings), 0, count_)
                           : count_;
    const float* start = inputs_[0].in<float>(bindings);
    const bool skips = rests_at_zero_ && *start == 0;
    // Where few rows are touched, each is a tile of its own.
    const bool is_by_row = skips && count * (width_ + kElementsForACall) < rows_ * width_;
    const int bits = is_by_row ? 0 : tile_bits_;
    const std::int64_t last = std::min(last_tile << tile_bits_, rows_);
    std::span<RowUpdate> left = sorted_updates(bindings, count, first_tile << tile_bits_, last, bits);

    std::optional<LaneRunner> epilogue;
    if (epilogue_) epilogue.emplace(*epilogue_, bindings, is_by_row ? 0 : 2 * kMostTilePositions);
    auto* held = reinterpret_cast<float*>(thread_scratch(Scratch::Tile, (width_ << bits) * sizeof(float)));
    for (std::int64_t row = first_tile << tile_bits_; row < last; row += std::int64_t{1} << bits) {
      if (skips && left.empty()) return;
      if (skips) row = left[0].to >> bits << bits;
      if (is_by_row && left.size() > kRowsAhead) prefetch_row(bindings, left[kRowsAhead].to);
      const std::int64_t rows = std::min(std::int64_t{1} << bits, last - row);
      std::size_t own = 0;
      for (; own < left.size() && left[own].to < row + rows; ++own)
        left[own].to -= static_cast<std::int32_t>(row);
      const std::int64_t begin = row * width_;
      const std::int64_t size = rows * width_;
      float* sums = epilogue ? held : result_.in<float>(bindings) + begin;
      if (!starts_uniform_) {
        std::copy_n(start + begin, size, sums);
      } else if (std::bit_cast<std::uint32_t>(*start) == 0) {
        std::memset(sums, 0, size * sizeof(float));
      } else {
        std::fill_n(sums, size, *start);
      }
      add(left.first(own), inputs_[2].in<float>(bindings), sums, size);
      if (epilogue) epilogue->run(begin, size, sums);
      left = left.subspan(own);
    }
  }

 private:
  static constexpr std::int64_t kTileSize = 2048;
  /// Starting the epilogue takes as long as running it on so many.
  static constexpr std::int64_t kElementsForACall = 64;
  static constexpr std::size_t kRowsAhead = 8;

  /// Those of the first `count` that go to rows [first, last), by tiles of 2 to the power `bits` rows.
  std::span<RowUpdate> sorted_updates(Bindings bindings, std::int64_t count, std::int64_t first,
                                      std::int64_t last, int bits) const {
    auto* own =
        reinterpret_cast<RowUpdate*>(thread_scratch(Scratch::Packing, (2 * count_ + 1) * sizeof(RowUpdate)));
    const auto clamped = [](std::int32_t index, std::int64_t rows) {
      return std::clamp(index, 0, static_cast<std::int32_t>(rows - 1));
    };
    const std::int32_t* targets = inputs_[1].in<std::int32_t>(bindings);
    std::size_t kept = 0;
    for (std::int32_t i = 0; i < count; ++i) {
      const std::int32_t to = clamped(targets[i], rows_);
      own[kept] = {to, i, 1};
      kept +=
          static_cast<int>(static_cast<std::uint64_t>(to - first) < static_cast<std::uint64_t>(last - first));
    }
    if (inputs_.size() > 3) {
      const std::int32_t* picks = inputs_[3].in<std::int32_t>(bindings);
      const float* factors = inputs_.size() > 4 ? inputs_[4].in<float>(bindings) : nullptr;
      for (RowUpdate& update : std::span(own, kept)) {
        if (factors != nullptr) update.factor = factors[update.from];
        update.from = clamped(picks[update.from], source_rows_);
      }
    }
    const auto key_bits =
        static_cast<int>(std::bit_width(static_cast<std::uint64_t>((last - 1 - first) >> bits)));
    return radix_sort({own, kept}, own + count_, key_bits,
                      [=](const RowUpdate& update) { return (update.to - first) >> bits; });
  }

  /// GCC drops the call of a function that only prefetches.
  [[gnu::always_inline]] void prefetch_row(Bindings bindings, std::int64_t row) const {
    constexpr std::int64_t kLine = 16;
    constexpr std::int64_t kMostLines = 8;
    for (const Address& table : tables_) {
      for (std::int64_t i = 0; i < std::min(width_, kMostLines * kLine); i += kLine)
        __builtin_prefetch(table.in<float>(bindings) + row * width_ + i, 1);
    }
  }

  /// Whether some row of a tile takes so many additions that float32 might drift.
  static bool has_long_chain(std::span<const RowUpdate> updates) {
    constexpr std::int64_t kFewUpdates = 4096;
    constexpr std::int16_t kLongest = 1024;
    if (std::ssize(updates) <= kFewUpdates) return false;
    std::array<std::int16_t, kTileSize> counts{};
    return std::ranges::any_of(updates,
                               [&](const RowUpdate& update) { return ++counts[update.to] > kLongest; });
  }

  void add(std::span<const RowUpdate> updates, const float* source, float* sums, std::int64_t size) const {
    if (!has_long_chain(updates)) return add_rows_(updates, source, width_, sums);
    auto* totals = reinterpret_cast<double*>(thread_scratch(Scratch::Scores, size * sizeof(double)));
    std::copy_n(sums, size, totals);
    for (const auto [to, from, factor] : updates) {
      for (std::int64_t i = 0; i < width_; ++i) totals[to * width_ + i] += factor * source[from * width_ + i];
    }
    for (std::int64_t i = 0; i < size; ++i) sums[i] = static_cast<float>(totals[i]);
  }

  std::vector<Address> inputs_;
  Address result_;
  std::vector<Address> tables_;  // that the epilogue updates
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
