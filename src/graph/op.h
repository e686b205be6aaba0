// The operations of the IR. Each comment gives (inputs) and {attributes}, with [those that may be left out].
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "stoker/dtype.h"

namespace stoker::ir {

enum class Op : std::uint8_t {
// Elementwise. Operands broadcast as in NumPy and share one dtype.
#define STOKER_UNARY(Name, ...) Name,
#define STOKER_BINARY(Name, ...) Name,
#include "stoker/elementwise.def"
  Copy,          // (x) {[barrier]}: work behind a barrier is not shared with work on x
  StopGradient,  // (x)
  Cast,          // (x)
  Select,        // (condition, if true, if false)
  Threefry,      // (key 0, key 1, counter): 32 random bits
  Uniform,       // (key 0, key 1, counter): a float32 in [0, 1), from a cheap hash. The keys must be random
  Iota,          // (): each element's row-major position

  // Views. They move no data unless a consumer needs it dense.
  Reshape,    // (x)
  Transpose,  // (x) {permutation}: the source of each axis
  Broadcast,  // (x)
  Window,     // (x) {axis, stride, dilation}: the axis becomes two, positions and taps
  Slice,      // (x) {axis, start, step}

  Parameter,  // ()
  Constant,   // () {value}: one element

  Concatenate,  // (parts...) {axis}
  Pad,          // (x, fill) {before, steps}: on each axis, element i goes to before + i * step
  Bitcast,      // (x): the same bytes
  Reduce,       // (x) {axis, combine}: the axis stays, with extent 1
  ArgReduce,    // (x) {axis, combine}: likewise; the first extreme wins
  Fold,         // (x, [weights]) {axes, combine}: reduces x * weights in place, strided; the last axis stays
  ArgFold,      // (x) {axes, combine}: the row-major position of the first maximum among the folded axes
  Cumulate,     // (x) {axis, combine}
  ArgSort,      // (x) {axis}: ascending and stable, with NaN last
  Matmul,       // (a[batch..., m, k], b[batch..., k, n]) {[row_axes]}: that many axes of a make up m, and the
                // rest k. The operands may be narrow. The result has the dtype of the accumulator
  Gather,       // (x[outer, n, inner], indices[outer or 1, m, inner or 1]): indices are clamped
  Scatter,  // (x, indices as for Gather, updates[outer, m, inner]) {combine}: in index order. Once laid out,
            // x may be one value. A backend that sums_rows may be given a fourth input: then the updates are
            // the Gather of the last two. After those may come a factor for each update, and how many count
  CheckIndex,  // (x) {low, high}: x as int32; fails the run unless x is whole and low <= x < high

  // Only for a backend that asks for them: see graph/sparse_convolution.h.
  SparseInputGradient,   // (g, kernel[filters, taps..., channels]) {SparseAttributes}: for the padded image
  SparseKernelGradient,  // (g, padded image) {SparseAttributes}: [parts to sum, filters, taps..., channels]
  // Likewise: see graph/winograd.h.
  WinogradWeights,  // (kernel[3, 3, channels, filters]) {tile}: [tile + 2, tile + 2, channels, filters]
  WinogradConv,     // (x, those weights, [kernel]) {tile, before}: the kernel serves infinite inputs
  WinogradKernelGradient,  // (x, g) {tile, before}: [parts to sum, 3, 3, channels, filters]

// Composites: see graph/composite.h.
#define STOKER_COMPOSITE(Name, ...) Name,
#include "graph/composites/list.def"

  // These have several results, each picked out by a Result.
  Cond,    // (branch index, operands...), a region per branch; the index is clamped
  While,   // (carried..., constant...) {carried, [max_iterations]}, regions: condition and body. With
           // max_iterations, the first carried value counts the iterations
  Scan,    // (carried..., sliced..., constant...) {ScanAttributes}, region: body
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
constexpr bool is_composite(Op op) { return op > Op::WinogradKernelGradient && op < Op::Cond; }

/// A composite's row in its list.
constexpr std::size_t composite_number(Op op) {
  return static_cast<std::size_t>(op) - static_cast<std::size_t>(Op::WinogradKernelGradient) - 1;
}

inline constexpr std::array kCompositeHasResults = {
#define STOKER_COMPOSITE(Name, name, has_results) has_results,
#include "graph/composites/list.def"
};

constexpr bool has_results(Op op) {
  return is_composite(op) ? kCompositeHasResults[composite_number(op)] : op >= Op::Cond && op <= Op::Opaque;
}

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
