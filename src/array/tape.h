// What gradients are taken from, when the code to differentiate is not one function.
#pragma once

#include <optional>
#include <unordered_map>

#include "array/state.h"
#include "graph/value.h"
#include "stoker/variable.h"

namespace stoker::detail {

/// While it is on, notes this thread's operations that depend on something watched. Outside a trace it
/// keeps a graph of its own, with the values. Inside one, it notes which of the trace's nodes are its own.
/// An outer tape notes the backward pass of an inner one.
class Tape {
 public:
  /// It belongs to the trace that is current now, if any, and starts on.
  Tape();
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  void turn_on();
  void turn_off();

  /// Whether a tape outside any trace is on.
  static bool is_on();
  /// Whether any tape follows `array`, which is then no mere constant.
  static bool follows(const Array& array);
  /// Tells the tapes outside any trace that `piece` has made `outputs` from `inputs`.
  static void note(const ir::Graph& piece, const Arrays& inputs, const Arrays& outputs);
  /// What the reader of `variable` is to get in place of `value`.
  static Array note_read(const Variable& variable, Array value);

  /// Whether a tape outside any trace could pass a gradient from `array` to something watched.
  static bool differentiates(const Array& array);
  /// Tells such tapes that the values of `array` have left the engine. `refusal` is the error for a
  /// gradient that needs to pass through them.
  static void note_host_read(const Array& array, const std::string& refusal);
  /// Whether a tape that is on has been told so.
  static bool has_host_reads();
  /// Tells those tapes that `array` was made from values that had left.
  static void note_host_value(const Array& array);

  void watch(const Array& array);

  /// For `arrays` and then `variables`.
  std::vector<std::optional<Array>> gradients(const Arrays& targets, const Arrays& seeds,
                                              const Arrays& arrays, const Variables& variables);

 private:
  struct Reads {
    Variable variable;  // keeps its address from being used again
    std::vector<ir::NodeId> nodes;
  };

  struct HostRead {
    ir::NodeId node;
    std::string refusal;
    std::size_t values_before;
  };

  void require_own_trace() const;
  /// For each node of the tape's own graph, whether a gradient can pass from it to one of `sources`.
  std::vector<bool> leading_to(const std::vector<ir::NodeId>& sources) const;
  /// Throws if part of the way from `ends` to `sources` lies outside the engine.
  void require_unbroken(const ir::Values& ends, const ir::Values& sources) const;
  bool leads_to_watched(const Array& array) const;
  ir::Graph& graph();
  ir::Value new_source(const ArraySpec& spec);
  ir::Value value_of(const Array& array);
  void remember(const Array& array, ir::Value value);
  /// For each node, whether the tape has seen it made from something watched.
  std::vector<bool> find_noted(std::vector<bool>& is_watched);
  /// Runs the nodes that `wanted` needs, starting from the values that are known.
  Arrays compute(const ir::Values& wanted) const;

  TraceId trace_;
  bool is_on_ = false;
  std::vector<ir::NodeId> turns_;  // the size of the graph as it was turned on, off, on...
  ir::Graph own_graph_;
  std::unordered_map<const ArrayState*, ir::NodeId> followed_;
  std::unordered_multimap<ir::NodeId, Array> known_;  // also keeps the keys of `followed_` alive
  std::unordered_map<const VariableState*, Reads> reads_;
  std::vector<HostRead> host_reads_;
  std::vector<ir::NodeId> host_values_;
  mutable std::vector<bool> leads_to_watched_;  // by node, as far as it has been asked
  std::vector<ir::NodeId> watched_;             // ascending
};

}  // namespace stoker::detail
