// One thread's block of a bfloat16 or int8 product, on AMX tiles or with AVX-512's dot products.
//
// Both take 32-bit words that hold two or four steps of depth. The operands are packed into squares of 16 x
// 16 such words, from any strides. Highway 1.0 has neither instruction set, hence the intrinsics.
#include "backends/cpu/simd/kernels.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "backends/cpu/memory.h"
#include "backends/cpu/offset_iterator.h"
#include "graph/shapes.h"

#define STOKER_NARROW \
  __attribute__((target("avx512f,avx512bw,avx512vl,avx512vnni,avx512bf16,amx-tile,amx-bf16,amx-int8")))
#define STOKER_UNROLL _Pragma("GCC unroll 16")

// GCC 12 takes the undefined vectors inside its own intrinsics for uninitialised.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// NOLINTBEGIN(portability-simd-intrinsics)
namespace stoker::cpu {
namespace {

constexpr std::int64_t kSide = 16;
/// A pass takes so many squares of depth, so that a strip of `a` stays in the first cache.
constexpr std::int64_t kMostSquares = 12;

struct alignas(64) Square {
  std::uint32_t words[kSide][kSide];
};

template <class T>
constexpr std::int64_t kInWord = 4 / sizeof(T);
template <class T>
constexpr std::int64_t kSquareDepth = kSide * kInWord<T>;

/// Where some lines, or some steps of depth, lie in an operand.
template <std::size_t kMost>
struct Offsets {
  std::array<std::int64_t, kMost> at;
  std::int64_t count;
  bool are_adjacent;

  void take(std::int64_t wanted, auto&& next) {
    count = std::clamp<std::int64_t>(wanted, 0, kMost);
    are_adjacent = count > 0;
    for (std::int64_t i = 0; i < count; ++i) at[i] = next(), are_adjacent &= at[i] == at[0] + i;
  }
};

STOKER_NARROW inline void transpose(__m512i (&v)[kSide]) {
  __m512i t[kSide];
  STOKER_UNROLL for (int i = 0; i < kSide; i += 2) t[i] = _mm512_unpacklo_epi32(v[i], v[i + 1]),
                                                   t[i + 1] = _mm512_unpackhi_epi32(v[i], v[i + 1]);
  STOKER_UNROLL for (int i = 0; i < kSide; i += 4) {
    v[i] = _mm512_unpacklo_epi64(t[i], t[i + 2]), v[i + 1] = _mm512_unpackhi_epi64(t[i], t[i + 2]);
    v[i + 2] = _mm512_unpacklo_epi64(t[i + 1], t[i + 3]),
          v[i + 3] = _mm512_unpackhi_epi64(t[i + 1], t[i + 3]);
  }
  STOKER_UNROLL for (const int i : {0, 1, 2, 3, 8, 9, 10, 11})
      t[i] = _mm512_shuffle_i32x4(v[i], v[i + 4], 0x88),
      t[i + 4] = _mm512_shuffle_i32x4(v[i], v[i + 4], 0xDD);
  STOKER_UNROLL for (int i = 0; i < 8; ++i) v[i] = _mm512_shuffle_i32x4(t[i], t[i + 8], 0x88),
                                            v[i + 8] = _mm512_shuffle_i32x4(t[i], t[i + 8], 0xDD);
}

/// A line is a row of `a` or a column of `b`. With `kByLine`, a row of the square is one line, and otherwise
/// one word of every line. What the operand lacks is zero.
template <bool kByLine, class T>
STOKER_NARROW void pack(const T* data, const Offsets<kSide>& lines, const Offsets<kSquareDepth<T>>& depth,
                        Square& to) {
  constexpr std::int64_t kSteps = kInWord<T>;
  __m512i v[kSide];
  const bool reads_lines = depth.are_adjacent || !lines.are_adjacent;
  if (depth.are_adjacent) {
    const __mmask64 bytes = ~0ULL >> (64 - depth.count * sizeof(T));
    STOKER_UNROLL for (int i = 0; i < kSide; ++i) v[i] =
        i < lines.count ? _mm512_maskz_loadu_epi8(bytes, data + lines.at[i] + depth.at[0]) : __m512i{};
  } else if (lines.are_adjacent) {
    const auto some = static_cast<__mmask16>((1U << lines.count) - 1);
    STOKER_UNROLL for (int i = 0; i < kSide; ++i) {
      v[i] = __m512i{};
      STOKER_UNROLL for (int step = 0; step < kSteps; ++step) {
        if (i * kSteps + step >= depth.count) break;
        const T* from = data + lines.at[0] + depth.at[i * kSteps + step];
        const __m512i wide = sizeof(T) == 2 ? _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(some, from))
                                            : _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(some, from));
        v[i] = _mm512_or_si512(v[i], _mm512_slli_epi32(wide, sizeof(T) * 8 * step));
      }
    }
  } else {
    T elements[kSide][kSquareDepth<T>] = {};
    for (std::int64_t i = 0; i < lines.count; ++i) {
      for (std::int64_t k = 0; k < depth.count; ++k) elements[i][k] = data[lines.at[i] + depth.at[k]];
    }
    STOKER_UNROLL for (int i = 0; i < kSide; ++i) v[i] = _mm512_loadu_si512(elements[i]);
  }
  if (reads_lines != kByLine) transpose(v);
  STOKER_UNROLL for (int i = 0; i < kSide; ++i) _mm512_store_si512(to.words[i], v[i]);
}

/// 32 x 32 results, of which `rows` are wanted. The squares of `a` and `b` come in pairs, by depth.
struct Panels {
  const Square *a, *b;
  std::int64_t squares, rows;
  std::uint32_t* c;
  std::int64_t c_stride;
  bool resumes;
};

struct OnTiles {
  STOKER_NARROW static void begin() {
    static constexpr auto kEightSquares = [] {
      std::array<std::uint8_t, 64> shapes{1};
      for (int i = 0; i < 8; ++i) shapes[16 + 2 * i] = 64, shapes[48 + i] = kSide;
      return shapes;
    }();
    asm volatile("ldtilecfg %0" : : "m"(kEightSquares));
  }

  STOKER_NARROW static void end() { _tile_release(); }

  template <class T>
  STOKER_NARROW static void multiply(const Panels& p) {
    // GCC's tile intrinsics do not say which memory they touch.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const std::int64_t stride = 4 * p.c_stride;
    std::uint32_t* const lower = p.c + kSide * p.c_stride;
    if (p.resumes) {
      _tile_loadd(0, p.c, stride);
      _tile_loadd(1, p.c + kSide, stride);
      _tile_loadd(2, lower, stride);
      _tile_loadd(3, lower + kSide, stride);
    } else {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
    }
    for (std::int64_t i = 0; i < 2 * p.squares; i += 2) {
      _tile_loadd(4, p.a + i, 64);
      _tile_loadd(6, p.b + i, 64);
      _tile_loadd(7, p.b + i + 1, 64);
      _tile_loadd(5, p.a + i + 1, 64);
      if constexpr (sizeof(T) == 2) {
        _tile_dpbf16ps(0, 4, 6);
        _tile_dpbf16ps(1, 4, 7);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      } else {
        _tile_dpbssd(0, 4, 6);
        _tile_dpbssd(1, 4, 7);
        _tile_dpbssd(2, 5, 6);
        _tile_dpbssd(3, 5, 7);
      }
    }
    _tile_stored(0, p.c, stride);
    _tile_stored(1, p.c + kSide, stride);
    _tile_stored(2, lower, stride);
    _tile_stored(3, lower + kSide, stride);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
};

struct OnVectors {
  static void begin() {}
  static void end() {}

  /// VNNI takes one operand as unsigned, so `b` comes with 128 added.
  template <class T>
  STOKER_NARROW static __m512i add_products(__m512i sums, __m512i a, __m512i b) {
    if constexpr (sizeof(T) == 1) return _mm512_dpbusd_epi32(sums, b, a);
    return _mm512_castps_si512(_mm512_dpbf16_ps(_mm512_castsi512_ps(sums), reinterpret_cast<__m512bh>(a),
                                                reinterpret_cast<__m512bh>(b)));
  }

  template <class T>
  STOKER_NARROW static void multiply(const Panels& p) {
    constexpr int kRows = 8;
    const __m512i offset = _mm512_set1_epi8(sizeof(T) == 1 ? -128 : 0);
    for (std::int64_t first = 0; first < p.rows; first += kRows) {
      std::uint32_t* c = p.c + first * p.c_stride;
      const Square* a = p.a + first / kSide;
      __m512i sums[kRows][2];
      STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
        __m512i excess{};
        for (std::int64_t i = 0; i < 2 * p.squares && sizeof(T) == 1; i += 2)
          excess = add_products<T>(excess, _mm512_load_si512(a[i].words[first % kSide + r]), offset);
        const __m512i start = _mm512_set1_epi32(-_mm512_reduce_add_epi32(excess));
        STOKER_UNROLL for (int v = 0; v < 2; ++v) sums[r][v] =
            p.resumes ? _mm512_add_epi32(start, _mm512_load_si512(c + r * p.c_stride + v * kSide)) : start;
      }
      for (std::int64_t i = 0; i < 2 * p.squares; i += 2) {
        for (int k = 0; k < kSide; ++k) {
          const __m512i b[2] = {_mm512_xor_si512(offset, _mm512_load_si512(p.b[i].words[k])),
                                _mm512_xor_si512(offset, _mm512_load_si512(p.b[i + 1].words[k]))};
          STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
            const __m512i word = _mm512_set1_epi32(static_cast<int>(a[i].words[first % kSide + r][k]));
            STOKER_UNROLL for (int v = 0; v < 2; ++v) sums[r][v] = add_products<T>(sums[r][v], word, b[v]);
          }
        }
      }
      STOKER_UNROLL for (int r = 0; r < kRows; ++r) {
        STOKER_UNROLL for (int v = 0; v < 2; ++v)
            _mm512_store_si512(c + r * p.c_stride + v * kSide, sums[r][v]);
      }
    }
  }
};

template <class Unit, class T, class Out>
class NarrowProduct {
 public:
  explicit NarrowProduct(const GemmBlock<T, Out>& block)
      : block_(block),
        width_(round_up(block.columns, kPair)),
        passes_(std::max<std::int64_t>(1, ceil_div(block.depth, kMostSquares * kSquareDepth<T>))),
        a_(reinterpret_cast<Square*>(
            thread_scratch(Scratch::Packing, (2 + width_ / kSide) * kMostSquares * sizeof(Square)))),
        b_(a_ + 2 * kMostSquares),
        c_(reinterpret_cast<std::uint32_t*>(thread_scratch(
            Scratch::Tile, 4 * width_ * (passes_ > 1 ? round_up(block.rows, kPair) : kPair)))) {}

  void run() {
    Unit::begin();
    const std::int64_t step = ceil_div(ceil_div(block_.depth, kSquareDepth<T>), passes_) * kSquareDepth<T>;
    for (std::int64_t pass = 0; pass < passes_; ++pass)
      run_pass(pass * step, std::min(step, block_.depth - pass * step), pass + 1 == passes_);
    Unit::end();
  }

 private:
  static constexpr std::int64_t kPair = 2 * kSide;
  using Depths = std::array<Offsets<kSquareDepth<T>>, kMostSquares>;

  static auto counting(std::int64_t first, std::int64_t stride) {
    return [first, stride]() mutable { return first++ * stride; };
  }

  static void find_depths(std::int64_t depth, Depths& depths, auto&& next) {
    for (std::int64_t k = 0; k < depth; k += kSquareDepth<T>)
      depths[k / kSquareDepth<T>].take(depth - k, next);
  }

  /// The next 32 lines, of which `left` exist.
  template <bool kByLine>
  static void pack_panel(const T* data, std::int64_t left, auto&& next_line, const Depths& depths,
                         std::int64_t squares, Square* to) {
    Offsets<kSide> lines;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (const int half : {0, 1}) {
      lines.take(left - half * kSide, next_line);
      for (std::int64_t i = 0; i < squares; ++i) pack<kByLine>(data, lines, depths[i], to[2 * i + half]);
    }
  }

  void run_pass(std::int64_t first_k, std::int64_t depth, bool is_last) {
    const std::int64_t squares = ceil_div(depth, kSquareDepth<T>);
    Depths depths;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    find_depths(depth, depths, counting(first_k, block_.b.row_stride));
    for (std::int64_t j = 0; j < block_.columns; j += kPair)
      pack_panel<false>(block_.b.data, block_.columns - j, counting(j, block_.b.column_stride), depths,
                        squares, b_ + j / kSide * squares);

    const auto multiply_strips = [&](auto next_k, auto next_row) {
      find_depths(depth, depths, next_k);
      for (std::int64_t row = 0; row < block_.rows; row += kPair) {
        const std::int64_t rows = std::min(kPair, block_.rows - row);
        pack_panel<true>(block_.a.data, rows, next_row, depths, squares, a_);
        std::uint32_t* c = c_ + (passes_ > 1 ? row * width_ : 0);
        for (std::int64_t j = 0; j < width_; j += kPair)
          Unit::template multiply<T>(
              {a_, b_ + j / kSide * squares, squares, rows, c + j, width_, first_k > 0});
        if (is_last) deliver(row, rows, c);
      }
    };
    if (const Gathering& gathering = block_.gathering; gathering.axes != nullptr) {
      OffsetIterator along_depth(gathering.axes->depth, gathering.first_k + first_k);
      OffsetIterator along_rows(gathering.axes->rows, gathering.first_row);
      multiply_strips([&] { return along_depth.next(); }, [&] { return along_rows.next(); });
    } else {
      multiply_strips(counting(first_k, block_.a.column_stride), counting(0, block_.a.row_stride));
    }
  }

  void deliver(std::int64_t first, std::int64_t rows, std::uint32_t* c) const {
    auto* const held = reinterpret_cast<Out*>(c);
    for (std::int64_t i = 0; i < rows && !(block_.epilogue && width_ == block_.columns); ++i)
      std::memmove(block_.epilogue ? held + i * block_.columns : block_.c.at(first + i, 0), held + i * width_,
                   block_.columns * sizeof(Out));
    if (block_.epilogue) block_.epilogue(first, rows, held);
  }

  const GemmBlock<T, Out>& block_;
  std::int64_t width_, passes_;
  Square *a_, *b_;
  std::uint32_t* c_;
};

template <class Unit, class T, class Out>
STOKER_NARROW void multiply_narrow(const GemmBlock<T, Out>& block) {
  NarrowProduct<Unit, T, Out>(block).run();
}

}  // namespace

const NarrowGemmKernels& narrow_vector_kernels() {
  static const NarrowGemmKernels kernels{
      // On Intel's cores, a bfloat16 dot product is no faster than float32's.
      __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")
          ? multiply_narrow<OnVectors, std::uint16_t, float>
          : nullptr,
      __builtin_cpu_supports("avx512vnni") ? multiply_narrow<OnVectors, std::int8_t, std::int32_t> : nullptr};
  return kernels;
}

bool has_amx() {
  constexpr unsigned kBfloat16TilesAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  std::array<unsigned, 4> features{};
  __get_cpuid_count(7, 0, features.data(), &features[1], &features[2], &features[3]);
  return (features[3] & kBfloat16TilesAndInt8) == kBfloat16TilesAndInt8;
}

const NarrowGemmKernels& narrow_tile_kernels() {
  // Linux gives a process the tile registers on request, since they enlarge its signal frames.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  static const bool is_allowed = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  static constexpr NarrowGemmKernels kKernels{multiply_narrow<OnTiles, std::uint16_t, float>,
                                              multiply_narrow<OnTiles, std::int8_t, std::int32_t>};
  return is_allowed ? kKernels : narrow_vector_kernels();
}

}  // namespace stoker::cpu
// NOLINTEND(portability-simd-intrinsics)

#endif
