// The operations of the IR. Each comment gives (inputs) and {attributes}.
#pragma once

#include <cstdint>
#include <string_view>

#include "stoker/dtype.h"

namespace stoker::ir {

enum class Op : std::uint8_t {
// Elementwise. Operands broadcast as in NumPy and share one dtype.
#define STOKER_UNARY(Name, ...) Name,
#define STOKER_BINARY(Name, ...) Name,
#include "stoker/elementwise.def"
  Copy,          // (x), or (x) {1} where work on it must not be shared with work on x
  StopGradient,  // (x)
  Cast,          // (x)
  Select,        // (condition, if true, if false)
  Threefry,      // (key 0, key 1, counter): 32 random bits
  Iota,          // (): each element's row-major position

  // Views. They move no data unless a consumer needs it dense.
  Reshape,    // (x)
  Transpose,  // (x) {the source of each axis...}
  Broadcast,  // (x)
  Window,     // (x) {axis, stride, dilation}: the axis becomes two, positions and taps
  Slice,      // (x) {axis, start, step}

  Parameter,  // ()
  Constant,   // () {the bits of its one element, in two words}

  Concatenate,  // (parts...) {axis}
  Pad,          // (x, fill) {before, step for each axis}: element i goes to before + i * step
  Bitcast,      // (x): the same bytes
  Reduce,       // (x) {axis, Combine}: the axis stays, with extent 1
  ArgReduce,    // (x) {axis, Combine}: likewise; the first extreme wins
  Fold,      // (x, [weights]) {axes..., Combine}: reduces x * weights in place, strided; the last axis stays
  ArgFold,   // (x) {axes..., Max}: the row-major position of the first maximum among the folded axes
  Cumulate,  // (x) {axis, Combine}
  ArgSort,   // (x) {axis}: ascending and stable, with NaN last
  Matmul,    // (a[batch..., m, k], b[batch..., k, n]), or with {i, j}: i axes of a make up m, and j make up k
  Gather,    // (x[outer, n, inner], indices[outer or 1, m, inner or 1]): indices are clamped
  Scatter,   // (x, indices as for Gather, updates[outer, m, inner]) {Combine}: in index order. Once laid out,
             // x may be one value
  CheckIndex,  // (x) {low, high}: x as int32; fails the run unless x is whole and low <= x < high

  // Only for a backend that asks for them: see graph/sparse_convolution.h.
  SparseInputGradient,   // (g, kernel[filters, taps..., channels]) {SparseLayout}: for the padded image
  SparseKernelGradient,  // (g, padded image) {SparseLayout}: [parts to sum, filters, taps..., channels]

  // Composites. graph/composites.h gives each in primitives.
  Conv,  // (x[batch, space..., channels], kernel[taps..., channels of a group, filters]) {ConvLayout}
  ConvInputGradient,   // (g, kernel) {ConvLayout}: the transposed convolution
  ConvKernelGradient,  // (x, g) {ConvLayout}
  Attention,           // (query, key, value, [bias]) {causal, widest head}
  AttentionGradient,   // (query, key, value, result, g, [bias]) {causal, widest head}: the three gradients,
                       // flat, end to end
  Softmax,             // (x), over the last axis
  LogSoftmax,          // (x), over the last axis
  SparseCrossEntropy,  // (logits[..., classes], labels[...])

  // These have several results, each picked out by a Result.
  Recurrence,  // composites too: see graph/recurrence.h
  RecurrenceGradient,
  Cond,    // (branch index, operands...), a region per branch; the index is clamped
  While,   // (carried..., constant...) {carried, [bound]}, regions: condition and body; see loops.h
  Scan,    // (carried..., sliced..., constant...) {carried, sliced, length, reverse, [counted]}, region: body
  Custom,  // (results..., sources..., constant...) {sources}, region: the gradients, from (g..., constant...)
  Opaque,  // (operands...)
  Result,  // (node) {index}
};

/// How two elements become one in a reduction or a scatter.
enum class Combine : std::uint8_t { Sum, Product, Max, Min, Replace };

/// The dtypes that a row of the elementwise table accepts.
enum class Domain : std::uint8_t { Any, Number, Real, Inexact, RealFloat, Integer };

constexpr bool is_tabled(Op op) { return op < Op::Copy; }
constexpr bool is_elementwise(Op op) { return op <= Op::Iota; }
constexpr bool is_view(Op op) { return op >= Op::Reshape && op <= Op::Slice; }
constexpr bool is_composite(Op op) { return op >= Op::Conv && op <= Op::SparseCrossEntropy; }
constexpr bool is_recurrence(Op op) { return op == Op::Recurrence || op == Op::RecurrenceGradient; }
constexpr bool has_results(Op op) { return op >= Op::Recurrence && op <= Op::Opaque; }

struct TableRow {
  std::string_view name;
  int arity;
  Domain domain;
  bool gives_bool;
};

const TableRow& table_row(Op op);
bool accepts(Domain domain, DType dtype);
std::string_view name_of(Op op);

}  // namespace stoker::ir
