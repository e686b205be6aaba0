// One thread's block of a matrix product.
//
// The register tile broadcasts from `a` and loads vectors from `b`. So `a` may have any strides, and
// `b` is packed only when its rows are not whole, nearby vectors: small layers copy nothing. The
// windows of a convolution are read in place too, through an offset for each row and each step of depth.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "backends/cpu/memory.h"
#include "backends/cpu/offset_iterator.h"
#include "backends/cpu/simd/thin_products.h"
#include "backends/cpu/simd/vectors-inl.h"
#include "graph/shapes.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr std::int64_t kLanesFor = kLanesOf<hn::ScalableTag<T>>;

/// The register tile: with 32 registers 6 x 4 vectors, with 16 registers 6 x 2.
constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int kTileRows = 6;
/// A tile half as wide takes more rows, to keep the multipliers busy.
constexpr int kNarrowTileRows = 8;

template <class T>
constexpr std::int64_t kPanelColumns = kTileVectors * kLanesFor<T>;

template <class T>
struct Tile {
  Matrix<const T> a;
  const T* b;
  std::int64_t b_stride;
  T* c;
  std::int64_t c_stride;
  std::int64_t depth;
  std::int64_t panels, panel_stride;  // tiles side by side, and the distance between their parts of `b`
  std::int64_t tail;                  // the lanes of the last vector that belong to c
  bool resume, prefetches;
  const std::int64_t* row_offsets;  // if `a` is gathered
  const std::int64_t* depth_offsets;
};

template <class T, int kRows, int kVectors, bool kGathers>
HWY_INLINE void multiply_tile(const Tile<T>& tile, const T* b, T* c) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  constexpr std::int64_t kWidth = kLanesFor<T>;
  const std::int64_t c_stride = tile.c_stride;
  const std::int64_t tail = tile.tail;

  V sums[kRows][kVectors];
  STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = tile.resume
                       ? load_first(d, c + r * c_stride + v * kWidth, v + 1 < kVectors ? kWidth : tail)
                       : hn::Zero(d);
    }
  }
  // Its lines may be far away, and have the whole depth to arrive.
  if (tile.prefetches) {
    STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
      for (std::int64_t j = 0; j < kVectors * kWidth; j += 64 / sizeof(T))
        __builtin_prefetch(c + r * c_stride + j, 1);
    }
  }
  const T* a = tile.a.data;
  const std::int64_t a_row_stride = tile.a.row_stride;
  [[maybe_unused]] const T* rows[kRows];
  if constexpr (kGathers) {
    STOKER_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = a + tile.row_offsets[r];
  }
  for (std::int64_t k = 0; k < tile.depth;
       ++k, a += kGathers ? 0 : tile.a.column_stride, b += tile.b_stride) {
    V right[kVectors];
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(d, b + v * kWidth);
    STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
      const V left = hn::Set(d, kGathers ? rows[r][tile.depth_offsets[k]] : a[r * a_row_stride]);
      STOKER_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
    }
  }
  STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
    STOKER_UNROLL for (int v = 0; v < kVectors; ++v) {
      store_first(sums[r][v], d, c + r * c_stride + v * kWidth, v + 1 < kVectors ? kWidth : tail);
    }
  }
}

template <class T, int kRows, int kVectors, bool kGathers>
void multiply_tiles(const Tile<T>& given) {
  const Tile<T> tile = given;  // which no store to `c` can change
  for (std::int64_t i = 0; i < tile.panels; ++i)
    multiply_tile<T, kRows, kVectors, kGathers>(tile, tile.b + i * tile.panel_stride,
                                                tile.c + i * kPanelColumns<T>);
}

template <class T>
using Multiplier = void (*)(const Tile<T>&);

template <class T, int kRows, int kVectors, bool kGathers>
constexpr Multiplier<T> multiplier_for() {
  if constexpr (kRows <= kTileRows || 2 * kVectors <= kTileVectors)
    return multiply_tiles<T, kRows, kVectors, kGathers>;
  return nullptr;
}

/// Indexed by (rows - 1) * kTileVectors + vectors - 1.
template <class T, bool kGathers>
constexpr auto kMultipliers = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
  return std::array{multiplier_for<T, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1, kGathers>()...};
}(std::make_integer_sequence<int, kNarrowTileRows * kTileVectors>());

#if HWY_TARGET != HWY_SCALAR
/// A vector whose 128-bit blocks lie `stride` apart.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* first, std::int64_t stride) {
  if constexpr (kLanesOf<D> == 4) {
    return hn::LoadU(d, first);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, first + kLanesOf<D> / 8 * stride, stride),
                       load_blocks(half, first, stride));
  }
}

/// Four steps of depth for a vector of columns, each of which is contiguous. Each block of a vector is
/// transposed on its own.
template <class D>
HWY_INLINE void load_transposed(D d, const float* in, std::int64_t stride, hn::Vec<D> (&steps)[4]) {
  const hn::Repartition<std::uint64_t, D> pairs;
  const auto c0 = load_blocks(d, in, 4 * stride);
  const auto c1 = load_blocks(d, in + stride, 4 * stride);
  const auto c2 = load_blocks(d, in + 2 * stride, 4 * stride);
  const auto c3 = load_blocks(d, in + 3 * stride, 4 * stride);
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, c0, c1));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, c2, c3));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, c0, c1));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, c2, c3));
  steps[0] = hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23));
  steps[1] = hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23));
  steps[2] = hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23));
  steps[3] = hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23));
}

/// Packs the columns from `j` on, a vector's width at a time, and returns where it stopped. They are
/// contiguous in `from`, and `depth` is at least 4.
template <class D>
std::int64_t transpose_columns(D d, Matrix<const float> from, std::int64_t depth, std::int64_t j,
                               std::int64_t columns, Matrix<float> to) {
  const std::int64_t stride = from.column_stride;
  for (; j + kLanesOf<D> <= columns; j += kLanesOf<D>) {
    for (std::int64_t next = 0; next < depth; next += 4) {
      const std::int64_t k = std::min(next, depth - 4);
      const float* in = from.data + j * stride + k;
      if (stride >= kGemmColumns) {
        STOKER_UNROLL for (int i = 0; i < kLanesOf<D>; i += 4)
            __builtin_prefetch(in + (kLanesOf<D> + i + k % 16 / 4) * stride);
      }
      hn::Vec<D> steps[4];
      load_transposed(d, in, stride, steps);
      STOKER_UNROLL for (int i = 0; i < 4; ++i) hn::StoreU(steps[i], d, to.at(k + i, j));
    }
  }
  return j;
}

/// One row times a transposed matrix, such as a decoder's tied embedding. That is read once, in the order in
/// which it lies, and never packed. The depth is a multiple of 4.
void multiply_row_by_transposed(const GemmBlock<float>& block) {
  float* const c =
      block.epilogue ? reinterpret_cast<float*>(thread_scratch(Scratch::Tile, block.columns * sizeof(float)))
                     : block.c.data;
  const std::int64_t stride = block.b.column_stride;
  for (std::int64_t next = 0; next < block.columns; next += kLanes) {
    const std::int64_t j = std::min(next, block.columns - kLanes);
    const float* const in = block.b.at(0, j);
    V sum = hn::Zero(d);
    for (std::int64_t k = 0; k < block.depth; k += 4) {
      STOKER_UNROLL for (int i = 0; i < kLanes; i += 4)
          __builtin_prefetch(in + k + (kLanes + i + k % 16 / 4) * stride);
      V steps[4];
      load_transposed(d, in + k, stride, steps);
      STOKER_UNROLL for (int i = 0; i < 4; ++i) sum =
          hn::MulAdd(hn::Set(d, *block.a.at(0, k + i)), steps[i], sum);
    }
    hn::StoreU(sum, d, c + j);
  }
  if (block.epilogue) block.epilogue(0, 1, c);
}
#endif

/// Copies `depth` x `columns` into dense rows of whole vectors, padded with zeros.
template <class T>
void pack(Matrix<const T> from, std::int64_t depth, std::int64_t columns, T* to) {
  const hn::ScalableTag<T> d;
  const std::int64_t width = round_up(columns, kLanesFor<T>);
  if (from.column_stride == 1 || columns == 1) {
    for (std::int64_t k = 0; k < depth; ++k) {
      for (std::int64_t j = 0; j < width; j += kLanesFor<T>)
        hn::StoreU(load_first(d, from.at(k, j), columns - j), d, to + k * width + j);
    }
    return;
  }
  if (width != columns) {
    for (std::int64_t k = 1; k <= depth; ++k) hn::StoreU(hn::Zero(d), d, to + k * width - kLanesFor<T>);
  }
  std::int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::same_as<T, float>) {
    if (from.row_stride == 1 && depth >= 4) {
      j = transpose_columns(d, from, depth, j, columns, {to, width, 1});
      j = transpose_columns(hn::Full128<float>(), from, depth, j, columns, {to, width, 1});
    }
  }
#endif
  for (; j < columns; j += 4) {
    for (std::int64_t k = 0; k < depth; ++k) {
      for (std::int64_t i = j; i < std::min(j + 4, columns); ++i) to[k * width + i] = *from.at(k, i);
    }
  }
}

/// Packs panel after panel of a block. Its lines may lie pages apart, where the processor does not look
/// ahead.
template <class T>
void pack_panels(Matrix<const T> from, std::int64_t depth, std::int64_t columns, T* to) {
  constexpr std::int64_t kLines = 8;
  constexpr auto kInCacheLine = static_cast<std::int64_t>(64 / sizeof(T));
  const auto prefetch = [](const T* first, std::int64_t stride, std::int64_t lines, std::int64_t length) {
    for (std::int64_t line = 0; line < lines; ++line) {
      for (std::int64_t i = 0; i < length; i += kInCacheLine) __builtin_prefetch(first + line * stride + i);
    }
  };
  const std::int64_t rows = from.column_stride == 1 && from.row_stride > kGemmColumns ? kLines : depth;
  for (std::int64_t k = 0; k < depth; k += rows) {
    for (std::int64_t j = 0; j < columns; j += kPanelColumns<T>) {
      const std::int64_t width = std::min(kPanelColumns<T>, columns - j);
      if (k + rows < depth)
        prefetch(from.at(k + rows, j), from.row_stride, std::min(rows, depth - k - rows), width);
      pack(from.from(k, j), std::min(rows, depth - k), width,
           to + j * depth + k * round_up(width, kLanesFor<T>));
    }
  }
}

template <class T, bool kGathers>
class BlockProduct {
 public:
  explicit BlockProduct(const GemmBlock<T>& block)
      : block_(block), most_rows_(2 * block.columns <= kPanelColumns<T> ? kNarrowTileRows : kTileRows) {
    // Rows further apart than this crowd into a few sets of the cache.
    constexpr auto kNearby = static_cast<std::int64_t>(1024 / sizeof(T));
    const bool is_reread = block.rows > 2 * most_rows_;
    packs_b_ = block.b.column_stride != 1 || block.columns % kLanesFor<T> != 0 ||
               (is_reread && std::abs(block.b.row_stride) > kNearby);
    packs_a_ = !kGathers && block.a.row_stride == 1 && block.a.column_stride > kNearby && block.depth > 64 &&
               block.columns > kPanelColumns<T>;
    const bool is_thin =
        block.rows <= kThinRows && block.b.column_stride == 1 && block.columns > 2 * kPanelColumns<T>;
    pass_depth_ = is_thin ? kThinDepth : kGemmDepth;
    if (packs_a_ || packs_b_) {
      const std::int64_t depth = std::min(block.depth, pass_depth_);
      const std::int64_t b_elements = depth * round_up(block.columns, kLanesFor<T>);
      packed_b_ = scratch(Scratch::Packing, b_elements + depth * round_up(most_rows_, kLanesFor<T>));
      packed_a_ = packed_b_ + b_elements;
    }
    c_ = block.c;
    if (block.epilogue) {
      const std::int64_t held = block.depth > kGemmDepth ? block.rows * block.columns
                                                         : kEpilogueElements + most_rows_ * block.columns;
      c_ = {scratch(Scratch::Tile, held), block.columns, 1};
    }
  }

  void run() {
    const std::int64_t passes = std::max<std::int64_t>(1, ceil_div(block_.depth, pass_depth_));
    const std::int64_t step = ceil_div(block_.depth, passes);
    for (std::int64_t pass = 0; pass < passes; ++pass) {
      run_pass(pass * step, std::min(step, block_.depth - pass * step), pass + 1 == passes);
    }
  }

 private:
  /// An epilogue is given at least this much at a time, to spread the cost of starting it.
  static constexpr std::int64_t kEpilogueElements = 1536;

  static T* scratch(Scratch use, std::int64_t elements) {
    return reinterpret_cast<T*>(thread_scratch(use, elements * sizeof(T)));
  }

  void run_pass(std::int64_t first_k, std::int64_t depth, bool is_last) {
    if constexpr (kGathers) {
      OffsetIterator along_depth(block_.gathering.axes->depth, block_.gathering.first_k + first_k);
      std::generate_n(depth_offsets_.begin(), depth, [&] { return along_depth.next(); });
      along_rows_.emplace(block_.gathering.axes->rows, block_.gathering.first_row);
    }
    if (packs_b_) pack_panels(block_.b.from(first_k, 0), depth, block_.columns, packed_b_);
    const bool finishes = is_last && block_.epilogue;
    const bool reuses_rows = finishes && first_k == 0;
    std::int64_t unfinished = 0;
    for (std::int64_t row = 0; row < block_.rows;) {
      // The last two strips share their rows evenly: a thin one would leave multipliers idle.
      const std::int64_t left = block_.rows - row;
      const std::int64_t rows = left <= most_rows_      ? left
                                : left < 2 * most_rows_ ? (left + 1) / 2
                                                        : most_rows_;
      multiply_strip(row, rows, first_k, depth, c_.at(reuses_rows ? row - unfinished : row, 0));
      row += rows;
      if (finishes && (row == block_.rows || (row - unfinished) * block_.columns >= kEpilogueElements)) {
        block_.epilogue(unfinished, row - unfinished, c_.at(reuses_rows ? 0 : unfinished, 0));
        unfinished = row;
      }
    }
  }

  void multiply_strip(std::int64_t row, std::int64_t rows, std::int64_t first_k, std::int64_t depth, T* c) {
    Matrix<const T> a = kGathers ? block_.a : block_.a.from(row, first_k);
    if constexpr (kGathers) std::generate_n(row_offsets_.begin(), rows, [&] { return along_rows_->next(); });
    if (packs_a_) {
      pack<T>({a.data, a.column_stride, 1}, depth, rows, packed_a_);
      a = {packed_a_, 1, round_up(rows, kLanesFor<T>)};
    }
    for (std::int64_t j = 0, panels = 0; j < block_.columns; j += panels * kPanelColumns<T>) {
      panels = std::max<std::int64_t>(1, (block_.columns - j) / kPanelColumns<T>);
      const std::int64_t columns = std::min(kPanelColumns<T>, block_.columns - j);
      const std::int64_t vectors = ceil_div(columns, kLanesFor<T>);
      kMultipliers<T, kGathers>[(rows - 1) * kTileVectors + vectors - 1]({
          .a = a,
          .b = packs_b_ ? packed_b_ + j * depth : block_.b.at(first_k, j),
          .b_stride = packs_b_ ? vectors * kLanesFor<T> : block_.b.row_stride,
          .c = c + j,
          .c_stride = c_.row_stride,
          .depth = depth,
          .panels = panels,
          .panel_stride = kPanelColumns<T> * (packs_b_ ? depth : 1),
          .tail = columns - (vectors - 1) * kLanesFor<T>,
          .resume = first_k > 0 || block_.adds_to_c,
          .prefetches = !block_.epilogue && depth >= 48,
          .row_offsets = row_offsets_.data(),
          .depth_offsets = depth_offsets_.data(),
      });
    }
  }

  const GemmBlock<T>& block_;
  std::int64_t most_rows_;
  std::int64_t pass_depth_ = 0;
  bool packs_a_ = false;
  bool packs_b_ = false;
  T* packed_a_ = nullptr;
  T* packed_b_ = nullptr;
  Matrix<T> c_{};
  std::optional<OffsetIterator> along_rows_;
  std::array<std::int64_t, kGathers ? kNarrowTileRows : 0> row_offsets_{};
  std::array<std::int64_t, kGathers ? kGemmDepth : 0> depth_offsets_{};
};

template <class T>
void multiply_block(const GemmBlock<T>& block) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::same_as<T, float>) {
    const bool is_transposed = block.b.row_stride == 1 && block.b.column_stride >= kGemmColumns;
    if (block.rows == 1 && is_transposed && block.depth % 4 == 0 && block.columns >= kLanes &&
        !block.adds_to_c && block.gathering.axes == nullptr)
      return multiply_row_by_transposed(block);
  }
#endif
  block.gathering.axes != nullptr ? BlockProduct<T, true>(block).run() : BlockProduct<T, false>(block).run();
}

double spin(std::int64_t turns) {
  constexpr int kChains = 12;
  // Neither the start nor the end may be known to the compiler.
  volatile float opaque = 0.5F;
  const auto factor = hn::Set(d, opaque);
  V sums[kChains];
  STOKER_UNROLL for (auto& sum : sums) sum = hn::Set(d, opaque);
  for (std::int64_t turn = 0; turn < turns; ++turn) {
    STOKER_UNROLL for (auto& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
  STOKER_UNROLL for (const auto& sum : sums) opaque = hn::GetLane(hn::SumOfLanes(d, sum));
  return static_cast<double>(turns * kChains * kLanesFor<float> * 2);
}

}  // namespace

constexpr GemmKernels kGemmKernels{multiply_block<float>, multiply_block<double>, spin,
                                   0.192 / std::max<std::int64_t>(kLanes, 4)};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::GemmKernels* stoker::cpu::gemm_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kGemmKernels);
}
#endif
