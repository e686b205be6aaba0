// A compiled function, and the binding of its variables for a run.
#pragma once

#include "array/trace.h"
#include "array/workspaces.h"
#include "backends/registry.h"
#include "compile/compile.h"
#include "compile/monitor.h"

namespace stoker::detail {

/// From STOKER_VERIFY and STOKER_DUMP, as they were when first asked for.
const compiler::DebugOptions& debug_options();

/// See compiler::Options for `inputs`.
compiler::Options options_for(const runtime::Backend& backend, std::size_t inputs = 0,
                              bool prefers_tf32 = false);

compiler::Plan compile_for(const runtime::Backend& backend, const ir::Graph& graph,
                           const std::vector<int>& updated, std::size_t inputs = 0,
                           bool prefers_tf32 = false);

Arrays allocate_arrays(runtime::Backend& backend, const std::vector<ArraySpec>& specs);

/// Makes new arrays depend on `check`, and on the pending checks of the buffers that they come from.
void attach_pending_checks(const Arrays& outputs, std::span<const std::shared_ptr<runtime::Buffer>> sources,
                           const std::shared_ptr<runtime::PendingCheck>& check);

class ProgramState {
 public:
  ProgramState(Recording recording, std::vector<ArraySpec> inputs);
  /// See Program::with_last_inputs.
  ProgramState(const std::shared_ptr<ProgramState>& other, const Arrays& last_inputs);
  ~ProgramState();
  ProgramState(const ProgramState&) = delete;
  ProgramState& operator=(const ProgramState&) = delete;

  static ProgramState& of(const Program& program) { return *program.state_; }

  /// The one that has the plan and the variables.
  ProgramState& compiled() { return compiled_ ? *compiled_ : *this; }
  runtime::Backend& backend() const { return *backend_; }
  const compiler::Plan& plan() const { return plan_; }
  const std::vector<ArraySpec>& inputs() const { return inputs_; }
  const std::vector<ArraySpec>& outputs() const { return outputs_; }

  ProgramSummary summarize();
  bool writes_variables() const;

 private:
  friend class BoundProgram;

  struct BoundVariable {
    VariableState* variable;
    int binding;
    bool is_written;
  };

  /// What a run needs to itself. The workspace is kept between runs, unless the device's pool does that.
  struct Loaded {
    std::uint64_t settings_version = 0;
    std::shared_ptr<const runtime::Executable> executable;
    Workspace workspace;
  };

  Loaded borrow();
  void give_back(Loaded loaded);

  runtime::Backend* backend_;
  std::vector<ArraySpec> inputs_;
  std::vector<ArraySpec> outputs_;
  std::shared_ptr<ProgramState> compiled_;  // if set, nothing after the next line is used
  Arrays last_inputs_;
  std::vector<Capture> captures_;
  std::vector<BoundVariable> variables_;  // by address, the order in which all threads lock them
  ir::Graph graph_;
  bool prefers_tf32_ = false;
  std::vector<int> updated_;
  std::uint64_t planned_version_ = runtime::settings_version();  // that `plan_` was made under
  compiler::Plan plan_;
  std::mutex mutex_;
  Loaded loaded_;
};

/// Holds a program's variables for any number of runs: those that it writes are locked and unshared.
class BoundProgram {
 public:
  BoundProgram(ProgramState& program, const Arrays& inputs, const Arrays& outputs);
  ~BoundProgram();
  BoundProgram(const BoundProgram&) = delete;
  BoundProgram& operator=(const BoundProgram&) = delete;

  const std::shared_ptr<const runtime::Executable>& executable() const { return loaded_.executable; }
  runtime::Bindings bindings() const { return bindings_; }

  /// Runs it once. Only one that writes variables waits for its checks.
  void run(const Arrays& outputs) const;

 private:
  PauseTracing for_host_calls_;
  ProgramState& program_;
  ProgramState::Loaded loaded_;
  std::vector<void*> bindings_;
  std::vector<std::shared_ptr<runtime::Buffer>> snapshots_;
  std::vector<std::unique_lock<std::recursive_mutex>> locks_;
  bool has_lent_variables_ = false;
};

}  // namespace stoker::detail
