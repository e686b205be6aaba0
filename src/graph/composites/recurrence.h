// The loop of a recurrent layer. All that does not have to wait for the previous step is outside it, in
// large products: that of the layer's inputs, and the gradient of its weights.
//
// Recurrence          (inputs, weights, state..., [mask], [dropout]) gives (history..., sums)
// RecurrenceGradient  (sums, transposed weights, history..., [mask], [dropout], gradient of history...)
//                     gives the gradients (state..., sums)
//
// Each gate's square of the weights is transposed by itself, so both directions multiply in the same way. The
// gradient of an LSTM's memory may be left out.
#pragma once

#include "graph/value.h"
#include "stoker/recurrent.h"

namespace stoker::ir {

struct CellFunctions {
  Activation activation, gate;
};

constexpr int sums_of(Cell cell) { return cell == Cell::Simple ? 1 : 4; }
/// The sums that have weights. They come first.
constexpr int gates_of(Cell cell) { return cell == Cell::Gru ? 3 : sums_of(cell); }
constexpr int states_of(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }

/// Calls `function` with the cell as its template argument.
auto visit_cell(Cell cell, const auto& function) {
  if (cell == Cell::Simple) return function.template operator()<Cell::Simple>();
  if (cell == Cell::Gru) return function.template operator()<Cell::Gru>();
  return function.template operator()<Cell::Lstm>();
}

/// The extents and options of either node.
struct RecurrenceDims {
  Cell cell;
  CellFunctions functions;
  bool has_mask, has_dropout, is_backward;
  std::int64_t steps, batch, units;
  int state_gradients;  // how many a RecurrenceGradient is given

  explicit RecurrenceDims(const Node& node);
  static Attributes attributes(Cell cell, CellFunctions functions, bool has_mask, bool has_dropout);

  int sums() const { return sums_of(cell); }
  int gates() const { return gates_of(cell); }
  int states() const { return states_of(cell); }

  // Places among the inputs.
  static constexpr int kSums = 0, kWeights = 1, kState = 2;
  int mask_place() const { return kState + states(); }
  int dropout_place() const { return mask_place() + (has_mask ? 1 : 0); }
  int gradient_place() const { return dropout_place() + (has_dropout ? 1 : 0); }
};

}  // namespace stoker::ir
