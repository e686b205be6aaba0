// The SIMD kernels, compiled once per instruction set and chosen at run time.
#pragma once

#include <span>
#include <string_view>

#include "backends/cpu/simd/lane_code.h"
#include "compile/plan.h"
#include "graph/op.h"
#include "runtime/function_ref.h"

namespace stoker::ir {
struct RecurrenceDims;
}

namespace stoker::cpu {

template <class T>
struct Matrix {
  T* data;
  std::int64_t row_stride, column_stride;

  T* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix from(std::int64_t row, std::int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
};

/// The most columns in a GemmBlock, and the most rows once its depth exceeds kGemmDepth.
inline constexpr std::int64_t kGemmColumns = 256;
inline constexpr std::int64_t kGemmRows = 288;
inline constexpr std::int64_t kGemmDepth = 256;

/// Where a block lies in a left operand whose rows and depth span several axes.
struct Gathering {
  const compiler::LeftOperand* axes = nullptr;
  std::int64_t first_row = 0, first_k = 0;
};

/// c = a b. Every element is one chain of multiply-adds in order of depth, however it is blocked.
template <class T, class Out = T>
struct GemmBlock {
  std::int64_t rows, columns, depth;
  Matrix<const T> a, b;
  Matrix<Out> c;
  bool adds_to_c = false;
  Gathering gathering;  // if it has axes, they take the place of the strides of `a`
  /// If set, takes dense groups of finished rows while they are in L1, in place of `c`.
  FunctionRef<void(std::int64_t first_row, std::int64_t rows, const Out* values)> epilogue;
};

struct GemmKernels {
  void (*f32)(const GemmBlock<float>&);
  void (*f64)(const GemmBlock<double>&);
  /// Multiplies and adds in registers alone, and returns the FLOPs that it did.
  double (*spin)(std::int64_t turns);
  double nanoseconds_per_multiply_add;  // a rough estimate, for float32
};

/// Each is null where the processor has no instructions for it. Neither adds to `c`.
struct NarrowGemmKernels {
  void (*bf16)(const GemmBlock<std::uint16_t, float>&) = nullptr;
  void (*i8)(const GemmBlock<std::int8_t, std::int32_t>&) = nullptr;
};

// On x86 only.
const NarrowGemmKernels& narrow_vector_kernels();
const NarrowGemmKernels& narrow_tile_kernels();
bool has_amx();

struct LaneKernels {
  void (*run)(const LaneMachine& machine, std::int64_t first, std::int64_t count);
};

struct MathKernels {
  /// The SIMD form of `op` on 32-bit elements, if it has one.
  TileFunction (*find)(ir::Op op);
  /// Dropout in place, from the two keys and the first counter of a Uniform. `also` may be null.
  void (*drop)(std::array<std::uint32_t, 3> seeds, double keep, std::int64_t count, float* x, float* also);
};

/// Row `from` of one matrix, times `factor`, is added to row `to` of another.
struct RowUpdate {
  std::int32_t to, from;
  float factor;
};

/// A longer chain of additions is split in two, so that the error grows with the log of the length.
inline constexpr std::int64_t kLongestChain = 32;

/// On dense float32 rows. Sums are pairwise, in an order that the lengths alone decide.
struct RowKernels {
  void (*sum_each_row)(const float* x, std::int64_t rows, std::int64_t length, float* sums);
  void (*sum_each_column)(const float* x, std::int64_t rows, std::int64_t row_stride, std::int64_t columns,
                          float* sums);
  void (*max_of_each_row)(const float* x, std::int64_t rows, std::int64_t length, float* maxima);
  void (*subtract_row_max)(const float* x, std::int64_t rows, std::int64_t length, float* out);
  void (*divide_by_row_sum)(float* x, std::int64_t rows, std::int64_t length);
  /// Turns `g`, the gradient of the softmax `y`, into that of its input.
  void (*softmax_gradient)(const float* y, std::int64_t rows, std::int64_t length, float* g);
  /// Adds `share` of `bias`, a row or one value, to `x`. Where the bias is minus infinity, writes `hidden`.
  void (*add_bias)(const float* bias, bool is_one_value, float share, float hidden, std::int64_t length,
                   float* x);
  void (*add_rows)(std::span<const RowUpdate> updates, const float* source, std::int64_t length, float* sums);
};

/// From one square of pointers to another, in row-major order. Each points to a run of `channels`.
using TileTransform = void (*)(const float* const* from, float* const* to, std::int64_t channels);

struct WinogradTransforms {
  TileTransform input, weights, output, output_transposed, weights_transposed;
};

struct WinogradKernels {
  WinogradTransforms small, large;  // for tiles of 2 x 2 and of 4 x 4
};

/// One place of a fold. Each tap is the offset of a run of channels.
template <class T>
struct FoldRow {
  const T* x = nullptr;
  const T* weights = nullptr;
  const std::int64_t* x_taps = nullptr;
  const std::int64_t* weight_taps = nullptr;
  std::int64_t taps = 0, channels = 0;
  bool wants_position = false;  // of the maximum, as int32
  void* out = nullptr;
};

struct FoldKernels {
  void (*sum)(const FoldRow<float>&);
  void (*max)(const FoldRow<float>&);
};

/// The nonzero elements of a matrix. Those of row r are [starts[r], starts[r + 1]).
struct SparseRows {
  /// Listing them may write this many elements more.
  static constexpr std::int64_t kOverrun = 16;

  std::int32_t* starts;
  std::int32_t* offsets;  // of the run of the dense operand that each multiplies
  float* values;
};

struct SparseKernels {
  /// An element's offset is its column times `step`. Each row's end must have a whole vector before it.
  void (*list_nonzeros)(Matrix<const float> x, std::int64_t rows, std::int64_t columns, std::int32_t step,
                        SparseRows list);
  /// Adds row r of the product to the `length` elements at out + row_offsets[r]. They fill a vector or more.
  void (*add_product)(SparseRows list, std::int64_t rows, const float* dense, float* out,
                      const std::int32_t* row_offsets, std::int64_t length);
};

/// Rows [first, last) of the batch of a Recurrence or its gradient. What it lacks is null.
struct RecurrenceRows {
  const ir::RecurrenceDims* dims;
  std::int64_t first, last;
  const float* sums;
  const float* weights;
  std::array<const float*, 2> state{};
  const std::uint8_t* mask = nullptr;
  const float* dropout = nullptr;
  std::array<const float*, 2> gradient{};
  std::array<float*, 2> result_state{};
  float* result_sums;
};

struct RecurrenceKernels {
  void (*run)(const RecurrenceRows&);
};

/// Each gives null where it has no SIMD form.
struct WordKernels {
  /// For adjacent elements.
  Converter (*converter)(DType from, DType to);
  TileFunction (*find)(ir::Op op, DType dtype);
};

struct SimdKernels {
  std::string_view name;
  const GemmKernels* gemm;
  const LaneKernels* lanes;
  const MathKernels* math;
  const RowKernels* rows;
  const FoldKernels* folds;
  const SparseKernels* sparse;
  const WordKernels* words;
  const RecurrenceKernels* recurrence;
  const WinogradKernels* winograd;
  const NarrowGemmKernels& (*narrow)();  // called when first needed
};

/// Those that this processor can run, widest first.
std::span<const SimdKernels> available_simd_kernels();

enum class SimdTarget : std::uint8_t { Avx512, Avx2, Baseline };

// Null for a target that was not compiled.
const GemmKernels* gemm_kernels(SimdTarget target);
const LaneKernels* lane_kernels(SimdTarget target);
const MathKernels* math_kernels(SimdTarget target);
const RowKernels* row_kernels(SimdTarget target);
const FoldKernels* fold_kernels(SimdTarget target);
const SparseKernels* sparse_kernels(SimdTarget target);
const WordKernels* word_kernels(SimdTarget target);
const RecurrenceKernels* recurrence_kernels(SimdTarget target);
const WinogradKernels* winograd_kernels(SimdTarget target);

}  // namespace stoker::cpu
