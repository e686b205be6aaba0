// Some rows of a recurrence, through all its steps, in either direction.
//
// The weights are packed once, into panels that stay in L1 while all the rows pass over them. Steps take
// the panels in alternate orders, so that each starts with those that the last one left in the cache.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/recurrence.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <utility>

#include "backends/cpu/memory.h"
#include "backends/cpu/simd/functions-inl.h"
#include "graph/composites/recurrence.h"
#include "graph/shapes.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE V like(V /*x*/, double number) { return all(static_cast<float>(number)); }
HWY_INLINE V where_positive(V x, V a, V b) { return hn::IfThenElse(hn::Gt(x, all(0)), a, b); }
HWY_INLINE V operator-(V x) { return hn::Neg(x); }

#undef STOKER_CELL_HOT
#undef STOKER_CELL_COLD
#define STOKER_CELL_HOT HWY_INLINE
#define STOKER_CELL_COLD HWY_NOINLINE
#include "graph/composites/cells.inc"

constexpr int kPanelVectors = 4;
constexpr int kTileRows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 6 : 3;
/// More rows than this would push each other's products out of L1.
constexpr std::int64_t kMostRows = 24;

struct Tile {
  const float* left;
  std::int64_t left_stride;
  const float* panel;
  std::int64_t depth;
  float* out;
  std::int64_t out_stride;
  bool is_reversed;
};

/// One row alone would wait on its own sums, so it keeps `kChains` of them. It is bound by the cache,
/// so it takes the depth in alternate orders too.
template <int kRows, int kVectors, int kChains>
void multiply_tile(const Tile& tile) {
  V sums[kChains][kRows][kVectors];
  STOKER_UNROLL for (auto& chain : sums) {
    STOKER_UNROLL for (auto& row : chain) { STOKER_UNROLL for (V& sum : row) sum = hn::Zero(d); }
  }
  const std::int64_t step = kChains > 1 && tile.is_reversed ? -1 : 1;
  const float* left = tile.left + (step < 0 ? tile.depth - 1 : 0);
  const float* panel = tile.panel + (step < 0 ? (tile.depth - 1) * kVectors * kLanes : 0);
  const auto add_to = [&](auto& chain, std::int64_t k) HWY_ATTR {
    V right[kVectors];
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v) right[v] =
        hn::Load(d, panel + (k * kVectors + v) * kLanes);
    STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
      const V factor = all(left[r * tile.left_stride + k]);
      STOKER_UNROLL for (int v = 0; v < kVectors; ++v) chain[r][v] =
          hn::MulAdd(factor, right[v], chain[r][v]);
    }
  };
  std::int64_t k = 0;
  for (std::int64_t rest = tile.depth; rest >= kChains; rest -= kChains) {
    STOKER_UNROLL for (auto& chain : sums) add_to(chain, std::exchange(k, k + step));
  }
  if (tile.depth % kChains != 0) add_to(sums[0], k);
  STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v)
        hn::Store(kChains == 2 ? sums[0][r][v] + sums[kChains - 1][r][v] : sums[0][r][v], d,
                  tile.out + r * tile.out_stride + v * kLanes);
  }
}

/// Indexed by rows * kPanelVectors + vectors - 1. Zero rows stands for one, with two chains.
constexpr auto kMultipliers = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{&multiply_tile<std::max(kIndex / kPanelVectors, 1), kIndex % kPanelVectors + 1,
                                   (kIndex < kPanelVectors ? 2 : 1)>...};
}(std::make_integer_sequence<int, (kTileRows + 1) * kPanelVectors>());

/// Each gate's product with its square of the weights. A row of products is padded to whole vectors.
class GateProducts {
 public:
  GateProducts(const ir::RecurrenceDims& dims, const float* weights)
      : units_(dims.units),
        gates_(dims.gates()),
        width_(round_up(units_, kLanes)),
        panels_(ceil_div(width_, kPanelVectors * kLanes)),
        // The shape alone decides the order of the sums, and not how threads share the rows.
        has_two_chains_(dims.batch <= 2),
        packed_(reinterpret_cast<float*>(
            thread_scratch(Scratch::Packing, gates_ * width_ * units_ * sizeof(float)))),
        products_(reinterpret_cast<float*>(
            thread_scratch(Scratch::Tile, kMostRows * gates_ * width_ * sizeof(float)))) {
    for (std::int64_t i = 0; i < gates_ * panels_; ++i) {
      const auto [gate, column, vectors] = panel(i);
      float* to = packed_ + (gate * width_ + column) * units_;
      for (std::int64_t k = 0; k < units_; ++k) {
        for (std::int64_t j = column; j < column + vectors * kLanes; j += kLanes, to += kLanes)
          hn::Store(load_first(d, weights + (k * gates_ + gate) * units_ + j, units_ - j), d, to);
      }
    }
  }

  void restart() { is_reversed_ = false; }

  /// Gate g multiplies the rows that start at `left` + g * `gate_stride`.
  void multiply(const float* left, std::int64_t row_stride, std::int64_t gate_stride, std::int64_t rows) {
    const std::int64_t strips = has_two_chains_ ? rows : ceil_div(rows, kTileRows);
    const std::int64_t strip_rows = ceil_div(rows, strips);
    const std::int64_t step = (is_reversed_ = !is_reversed_) ? -1 : 1;
    for (std::int64_t g = 0; g < gates_; ++g) {
      const std::int64_t gate = is_reversed_ ? gates_ - 1 - g : g;
      for (std::int64_t p = is_reversed_ ? panels_ - 1 : 0; p >= 0 && p < panels_; p += step) {
        const std::int64_t column = p * kPanelVectors * kLanes;
        for (std::int64_t row = 0; row < rows; row += strip_rows) {
          const std::int64_t count = has_two_chains_ ? 0 : std::min(strip_rows, rows - row);
          kMultipliers[count * kPanelVectors + vectors_from(column) - 1](
              {left + gate * gate_stride + row * row_stride, row_stride,
               packed_ + (gate * width_ + column) * units_, units_,
               products_ + (row * gates_ + gate) * width_ + column, gates_ * width_, is_reversed_});
        }
      }
    }
  }

  HWY_INLINE V at(std::int64_t row, int gate, std::int64_t unit) const {
    return hn::Load(d, products_ + (row * gates_ + gate) * width_ + unit);
  }

 private:
  std::int64_t vectors_from(std::int64_t column) const {
    return std::min<std::int64_t>(kPanelVectors, (width_ - column) / kLanes);
  }

  std::array<std::int64_t, 3> panel(std::int64_t i) const {
    const std::int64_t column = i % panels_ * kPanelVectors * kLanes;
    return {i / panels_, column, vectors_from(column)};
  }

  std::int64_t units_, gates_, width_, panels_;
  bool has_two_chains_;
  bool is_reversed_ = false;
  float* packed_;
  float* products_;
};

/// A vector's worth of one row's units.
template <bool kIsWhole>
struct SomeUnits {
  std::int64_t first, count;

  HWY_INLINE V load(const float* row) const { return load_first(d, row + first, kIsWhole ? kLanes : count); }
  HWY_INLINE void store(V v, float* row) const { store_first(v, d, row + first, kIsWhole ? kLanes : count); }
};

/// `kIsUsual` fixes the activations, and the width as whole vectors, so that a step has no branches.
template <Cell kCell, bool kIsUsual>
class TimeLoop {
 public:
  explicit TimeLoop(const RecurrenceRows& rows)
      : io_(rows), dims_(*rows.dims), units_(dims_.units), products_(dims_, rows.weights) {}

  void run() {
    const std::int64_t count = io_.last - io_.first;
    const std::int64_t most = ceil_div(count, ceil_div(count, kMostRows));
    for (first_ = io_.first; first_ < io_.last; first_ += most) {
      rows_ = std::min(most, io_.last - first_);
      products_.restart();
      dims_.is_backward ? backward() : forward();
    }
  }

 private:
  using Units = SomeUnits<kIsUsual>;
  static constexpr int kSums = ir::sums_of(kCell);
  static constexpr int kGates = ir::gates_of(kCell);
  static constexpr int kStates = ir::states_of(kCell);

  HWY_INLINE ir::CellFunctions functions() const {
    return kIsUsual ? ir::CellFunctions{Activation::Tanh, Activation::Sigmoid} : dims_.functions;
  }
  std::int64_t place(std::int64_t step, std::int64_t row) const { return step * dims_.batch + first_ + row; }
  bool is_masked(std::int64_t at) const { return io_.mask != nullptr && io_.mask[at] == 0; }
  const float* dropout(std::int64_t row, int gate) const {
    return io_.dropout + (place(0, row) * kGates + gate) * units_;
  }

  /// The weights fill the cache's queues, so what a later step will touch is asked for ahead.
  HWY_INLINE void prefetch(Units u, std::int64_t step, std::int64_t row) const {
    const std::int64_t at = place(std::clamp<std::int64_t>(step, 0, dims_.steps - 1), row);
    STOKER_UNROLL for (int i = 0; i < kSums; ++i) {
      __builtin_prefetch(io_.sums + (at * kSums + i) * units_ + u.first, 0, 2);
      __builtin_prefetch(io_.result_sums + (at * kSums + i) * units_ + u.first, 1, 2);
    }
    STOKER_UNROLL for (int i = 0; i < kStates; ++i) __builtin_prefetch(
        (dims_.is_backward ? io_.state[i] : io_.result_state[i]) + at * units_ + u.first, 0, 2);
    if (dims_.is_backward) __builtin_prefetch(io_.gradient[0] + at * units_ + u.first, 0, 2);
  }

  HWY_INLINE CellSums load_sums(Units u, std::int64_t at) const {
    CellSums sums{};
    STOKER_UNROLL for (int i = 0; i < kSums; ++i) sums.of[i] = u.load(io_.sums + (at * kSums + i) * units_);
    return sums;
  }

  HWY_INLINE void store_sums(const CellSums& sums, Units u, std::int64_t at) const {
    STOKER_UNROLL for (int i = 0; i < kSums; ++i)
        u.store(sums.of[i], io_.result_sums + (at * kSums + i) * units_);
  }

  HWY_INLINE CellState load_state(const auto& parts, Units u, std::int64_t at) const {
    return {u.load(parts[0] + at * units_),
            kStates == 2 && parts[1] != nullptr ? u.load(parts[1] + at * units_) : all(0)};
  }

  HWY_INLINE void store_state(CellState state, Units u, std::int64_t at) const {
    u.store(state.output, io_.result_state[0] + at * units_);
    if constexpr (kStates == 2) u.store(state.memory, io_.result_state[1] + at * units_);
  }

  void multiply_state(std::int64_t step) {
    const float* state = io_.result_state[0] + place(step, 0) * units_;
    if (io_.dropout == nullptr) return products_.multiply(state, units_, 0, rows_);
    auto* dropped =
        reinterpret_cast<float*>(thread_scratch(Scratch::Scores, rows_ * kGates * units_ * sizeof(float)));
    for (std::int64_t row = 0; row < rows_; ++row) {
      for (Units u{0, units_}; u.count > 0; u.first += kLanes, u.count -= kLanes) {
        STOKER_UNROLL for (int gate = 0; gate < kGates; ++gate)
            u.store(u.load(state + row * units_) * u.load(dropout(row, gate)),
                    dropped + (row * kGates + gate) * units_);
      }
    }
    products_.multiply(dropped, kGates * units_, units_, rows_);
  }

  HWY_NOINLINE void forward() {
    for (int i = 0; i < kStates; ++i)
      std::copy_n(io_.state[i] + first_ * units_, rows_ * units_, io_.result_state[i] + first_ * units_);
    for (std::int64_t step = 0; step < dims_.steps; ++step) {
      multiply_state(step);
      for (std::int64_t row = 0; row < rows_; ++row) {
        const std::int64_t at = place(step, row);
        for (Units u{0, units_}; u.count > 0; u.first += kLanes, u.count -= kLanes) {
          prefetch(u, step + 2, row);
          CellSums sums = load_sums(u, at);
          STOKER_UNROLL for (int gate = 0; gate < kGates; ++gate) sums.of[gate] =
              sums.of[gate] + products_.at(row, gate, u.first);
          store_sums(sums, u, at);
          const CellState before = load_state(io_.result_state, u, at);
          store_state(is_masked(at) ? before : remember<kCell>(functions(), sums, before), u,
                      at + dims_.batch);
        }
        // In a loop of its own, where its long chains overlap.
        for (Units u{0, units_}; kCell == Cell::Lstm && !is_masked(at) && u.count > 0;
             u.first += kLanes, u.count -= kLanes)
          u.store(show<kCell>(functions(), load_state(io_.result_state, u, at + dims_.batch)).output,
                  io_.result_state[0] + (at + dims_.batch) * units_);
      }
    }
  }

  /// The gradient of the state that enters `step`. Its direct part waits in the results.
  HWY_INLINE CellState gradient_at(std::int64_t step, std::int64_t row, Units u) const {
    CellState g = load_state(io_.gradient, u, place(step, row));
    if (step == dims_.steps) return g;
    const CellState direct = load_state(io_.result_state, u, place(0, row));
    g = {g.output + direct.output, g.memory + direct.memory};
    STOKER_UNROLL for (int gate = 0; gate < kGates; ++gate) {
      const V product = products_.at(row, gate, u.first);
      g.output = g.output + (io_.dropout != nullptr ? product * u.load(dropout(row, gate)) : product);
    }
    return g;
  }

  HWY_NOINLINE void backward() {
    for (std::int64_t step = dims_.steps - 1; step >= 0; --step) {
      for (std::int64_t row = 0; row < rows_; ++row) {
        const std::int64_t at = place(step, row);
        for (Units u{0, units_}; u.count > 0; u.first += kLanes, u.count -= kLanes) {
          prefetch(u, step - 2, row);
          const CellState g = gradient_at(step + 1, row, u);
          const CellGradient found =
              is_masked(at)
                  ? CellGradient{{{all(0), all(0), all(0), all(0)}}, g}
                  : cell_backward<kCell>(functions(), load_sums(u, at), load_state(io_.state, u, at),
                                         load_state(io_.state, u, at + dims_.batch).memory, g);
          store_sums(found.sums, u, at);
          store_state(found.before, u, place(0, row));
        }
      }
      products_.multiply(io_.result_sums + place(step, 0) * kSums * units_, kSums * units_, units_, rows_);
    }
    for (std::int64_t row = 0; row < rows_; ++row) {
      for (Units u{0, units_}; u.count > 0; u.first += kLanes, u.count -= kLanes)
        store_state(gradient_at(0, row, u), u, place(0, row));
    }
  }

  const RecurrenceRows io_;
  const ir::RecurrenceDims dims_;
  const std::int64_t units_;
  GateProducts products_;
  std::int64_t first_ = 0, rows_ = 0;
};

template <Cell kCell>
void run_steps(const RecurrenceRows& rows) {
  const auto [activation, gate] = rows.dims->functions;
  const bool is_usual =
      activation == Activation::Tanh && gate == Activation::Sigmoid && rows.dims->units % kLanes == 0;
  is_usual ? TimeLoop<kCell, true>(rows).run() : TimeLoop<kCell, false>(rows).run();
}

void run(const RecurrenceRows& rows) {
  switch (rows.dims->cell) {
    case Cell::Simple: return run_steps<Cell::Simple>(rows);
    case Cell::Gru: return run_steps<Cell::Gru>(rows);
    case Cell::Lstm: return run_steps<Cell::Lstm>(rows);
  }
}

constexpr RecurrenceKernels kRecurrenceKernels{run};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::RecurrenceKernels* stoker::cpu::recurrence_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kRecurrenceKernels);
}
#endif
