// The statements that take one unit of a recurrence through a step, in either direction.
//
// They are for unit `u` of `row` at `step`, whose state, or its gradient, is `state[...][n]`. Each step's
// product with the weights reads the array `left` and writes `products`.
#pragma once

#include "backends/gpu/task.h"
#include "graph/composites/recurrence.h"

namespace stoker::gpu {

class CellCode : public ir::RecurrenceDims {
 public:
  /// `left` and `products` have a unit's gate at `r * row_pitch + gate * gate_pitch + u`.
  CellCode(const compiler::Kernel& kernel, const TaskContext& context, std::int64_t row_pitch,
           std::int64_t gate_pitch);

  // Forward.
  std::string begin_history() const;
  /// Declares nothing: it fills `given[n]`.
  std::string fetch_inputs() const;
  std::string offer_output() const;
  std::string advance() const;

  // Backward.
  std::string retreat() const;
  std::string add_products() const;
  /// After the first step, with the gradient of the initial state.
  std::string finish_gradient() const;

  // For a kernel that ends with each step. The state waits in the results.
  std::string load_state() const;
  std::string store_gradient() const;

  std::string input(int place) const { return context_.pointer(kernel_.inputs[place]); }

 private:
  std::string result(int place) const { return context_.pointer(kernel_.outputs[place]); }
  /// In an array of [steps, batch, units].
  std::string state_at(const std::string& array, const std::string& step) const;
  std::string sum_at(const std::string& array, int i) const;
  std::string gate_at(const char* array, int gate) const;
  std::string dropped(int gate) const;
  std::string is_present() const;
  std::string add_given_gradient(const std::string& step) const;

  const compiler::Kernel& kernel_;
  const TaskContext& context_;
  std::int64_t row_pitch_, gate_pitch_;
};

}  // namespace stoker::gpu
