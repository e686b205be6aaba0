// Gradients of operations that run as they are called, so that code may look at values on the way.
#pragma once

#include <optional>
#include <unordered_map>

#include "array/state.h"
#include "graph/value.h"

namespace stoker::detail {

/// While it lives, notes each of this thread's operations that depends on something watched. Tapes nest:
/// an outer one notes the backward pass of an inner one.
class Tape {
 public:
  Tape();
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  static bool is_on();
  /// Whether any tape has noted where `array` came from.
  static bool follows(const Array& array);
  /// Tells all tapes that `piece` has made `outputs` from `inputs`.
  static void note(const ir::Graph& piece, const Arrays& inputs, const Arrays& outputs);
  static void note_read(const Variable& variable, const Array& value);

  /// An equal array, whose uses alone count towards its gradient.
  Array watch(const Array& array);
  void watch(const Variable& variable);

  /// Of the scalar `loss`, for `inputs` and then `variables`. It ends the noting.
  std::vector<std::optional<Array>> gradients(const Array& loss, const Arrays& inputs,
                                              const Variables& variables);

 private:
  ir::Value value_of(const Array& array);
  void remember(const Array& array, ir::Value value);
  /// Runs the nodes that `wanted` needs, starting from the values that are known.
  Arrays compute(const ir::Values& wanted) const;

  Tape* outer_;
  bool is_noting_ = true;
  ir::Graph graph_;
  std::unordered_map<const ArrayState*, ir::NodeId> followed_;
  std::unordered_multimap<ir::NodeId, Array> known_;  // also keeps the keys of `followed_` alive
  std::unordered_map<const VariableState*, ir::Values> reads_;
};

}  // namespace stoker::detail
