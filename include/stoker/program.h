// Trace once, run many.
#pragma once

#include <functional>

#include "stoker/array.h"
#include "stoker/replicas.h"

namespace stoker {

namespace detail {
class ProgramState;
}

using ArrayFunction = std::function<Arrays(const Arrays&)>;

struct KernelSummary {
  std::string operations;  ///< For people: the format may change.
  std::vector<ArraySpec> results;
  std::vector<std::string> layers;
  double flops = 0;
  double bytes = 0;  ///< Read and written.
};

struct ProgramSummary {
  std::string device;
  std::vector<KernelSummary> kernels;  ///< In the order in which they run. A GPU puts several in one launch.
  std::size_t workspace_bytes = 0;
  std::size_t variable_bytes = 0;
  std::string source;  ///< What was generated for a GPU.
};

/// A function compiled for inputs of fixed shapes and dtypes. Threads may run it at once.
class Program {
 public:
  /// Calls `function` once, on traced arrays. Variables are read and written when the program runs.
  /// It runs on the device that is current now, and moves its inputs and variables there.
  Program(const ArrayFunction& function, const std::vector<ArraySpec>& inputs);
  /// The same, with the rows of the first input, and of every other that has as many, shared among
  /// `replicas`. Its summary is that of the first replica.
  Program(const ArrayFunction& function, const std::vector<ArraySpec>& inputs, const Replicas& replicas);

  const std::vector<ArraySpec>& input_specs() const;
  const std::vector<ArraySpec>& output_specs() const;

  /// If it throws, it has changed no variable.
  Arrays operator()(const Arrays& inputs) const;

  /// The same compiled code, which takes `last` after the inputs that it is given. So a StepLoop can run a
  /// step that also reads whole arrays. Replicas must not share out their rows.
  Program with_last_inputs(const Arrays& last) const;

  /// The kernels that it runs, a line each. For people: the format may change.
  std::string describe() const;
  ProgramSummary summarize() const;

 private:
  friend class detail::ProgramState;
  friend class detail::ReplicatedProgram;
  std::shared_ptr<detail::ReplicatedProgram> replicated_;
  std::shared_ptr<detail::ProgramState> state_;
};

/// `function`, compiled for each set of input shapes and dtypes as it first appears.
ArrayFunction compile(ArrayFunction function);

/// Whether this thread's operations are being recorded rather than run.
bool is_tracing();

/// Lets the program that this thread is tracing use TF32, unless the `tf32` setting is given.
void prefer_tf32();

}  // namespace stoker
