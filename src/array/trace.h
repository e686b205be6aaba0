// Records a thread's operations as a graph. Traces nest: a branch or loop body has its own.
#pragma once

#include <unordered_map>

#include "array/state.h"
#include "graph/value.h"
#include "stoker/program.h"

namespace stoker::detail {

/// What a traced function reached for besides its arguments: a variable, or an array from outside.
using Capture = std::variant<Variable, Array>;

struct Recording {
  /// Its parameters are the arguments, then the captures. Its outputs are the function's, then the
  /// last value of each capture in `written`.
  ir::Graph graph;
  std::vector<Capture> captures;
  std::vector<int> written;
  bool prefers_tf32 = false;

  std::size_t own_outputs() const { return graph.outputs.size() - written.size(); }
};

enum class TraceKind : std::uint8_t {
  Program,     // sees no enclosing trace
  Region,      // may use the arrays of enclosing traces
  ShapesOnly,  // never runs, so all that can be computed at once is, and stays valid afterwards
  Constants,   // records nothing: everything is computed at once, on the host
};

Recording record(const ArrayFunction& function, const std::vector<ArraySpec>& arguments, TraceKind kind);

/// Runs the operations of `function` at once on the host, even inside a trace. The result is portable.
Array compute_constant(FunctionRef<Array()> function);

/// Operations run at once while this lives, even inside a trace.
class PauseTracing {
 public:
  PauseTracing();
  ~PauseTracing();
  PauseTracing(const PauseTracing&) = delete;
  PauseTracing& operator=(const PauseTracing&) = delete;

 private:
  class Trace* paused_;
};

class Trace {
 public:
  static Trace* current();

  explicit Trace(TraceKind kind);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  TraceKind kind() const { return kind_; }
  TraceId id() const { return id_; }
  bool makes_program() const { return kind_ == TraceKind::Program || kind_ == TraceKind::Region; }
  /// The graph, ready to give new nodes the caller's origin.
  ir::Graph& graph();

  ir::Value resolve(const Array& array);
  Array wrap(ir::Value value) const;

  /// Whether reading `variable` gives a traced array.
  bool records(const Variable& variable) const;
  ir::Value read(const Variable& variable);
  void write(const Variable& variable, ir::Value value);
  /// Makes later reads give a new node of equal value, which gradients can single out.
  ir::Value isolate(const Variable& variable);

  void prefer_tf32() { recording_.prefers_tf32 = true; }
  Recording finish(const Arrays& outputs);

 private:
  struct Entry {
    int capture;
    ir::NodeId value;
    bool is_written = false;
  };

  Entry& entry_for(const void* identity, const ArraySpec& spec, Capture capture);
  Entry& entry_for(const Variable& variable);
  bool can_see(TraceId trace) const;

  TraceKind kind_;
  TraceId id_;
  Trace* parent_;
  Recording recording_;
  std::unordered_map<const void*, Entry> entries_;
};

std::vector<ArraySpec> specs_of(const Arrays& arrays);

/// The number n, if `sum` is a traced array that was made as `term` + n.
std::optional<double> added_constant(const Array& sum, const Array& term);

}  // namespace stoker::detail
