// Work that a vendor's library does, in terms that name no vendor. Arrays are row-major.
#pragma once

#include <array>
#include <span>

#include "graph/graph.h"

namespace stoker::gpu {

enum class Library : std::uint8_t { Products, Convolutions, Attention };

/// Float32 c = a b, with the bias added to each row, and then perhaps a ReLU.
struct LibraryProduct {
  struct Operand {
    bool is_transposed;
    std::int64_t leading_stride, batch_stride;
    std::int64_t alignment;  // bytes
  };

  std::int64_t batches, rows, columns, depth;
  DType dtype;  // of a and b
  Operand a, b;
  bool allows_tf32;
  bool has_bias = false, has_relu = false;
};

/// Images of [batch, height, width, channels], and a kernel of [filters, height, width, channels].
/// All start on 16 bytes. Sums are in float32, and are then rounded to the dtype.
struct LibraryConvolution {
  ir::Op op;  // Conv, or one of its gradients
  std::array<int, 4> input, kernel, output;
  std::array<int, 2> padding, strides, dilations;  // the padding is the same at both ends
  DType dtype;                                     // of all three arrays
  bool allows_tf32;
};

/// Tokens of [batch, tokens, heads, width] in a 16-bit float, and a float32 for each query of each head. All
/// start on 16 bytes.
struct LibraryAttention {
  /// The arrays of a call. The forward pass ends with the statistics, which it writes and the gradient reads.
  static constexpr int kQuery = 0, kKey = 1, kValue = 2, kResult = 3, kStatistics = 4, kIncoming = 5,
                       kRowProducts = 6, kQueryGradient = 7, kKeyGradient = 8, kValueGradient = 9;

  bool is_backward;
  std::int64_t batch, heads, queries, keys, width, value_width;
  DType dtype;
  double scale;
  bool is_causal;
};

/// A deterministic algorithm that has been chosen. It allocates nothing, so it can be recorded.
class LibraryCall {
 public:
  LibraryCall() = default;
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  virtual ~LibraryCall() = default;

  virtual std::int64_t scratch_bytes() const = 0;
  /// Of a product or a convolution, `arrays` are the two operands, the result, and any bias. The scratch
  /// starts on 256 bytes.
  virtual void queue(std::span<const ir::Place> arrays, ir::Place scratch) = 0;
};

}  // namespace stoker::gpu
