#pragma once

#include "stoker/variable.h"

namespace stoker {

/// Notes this thread's operations between `start` and `stop`, inside a trace or outside one, so that they
/// can be differentiated afterwards. What was computed at other times is a constant to it. Tapes may nest.
class GradientTape {
 public:
  GradientTape();
  ~GradientTape();
  GradientTape(const GradientTape&) = delete;
  GradientTape& operator=(const GradientTape&) = delete;

  void start();
  void stop();

  /// Variables are watched without it.
  void watch(const Array& array);

  /// For `arrays` and then `variables`: the gradient of the sum of `targets`, each times its seed.
  /// It is empty for a source that is not watched, or that no target depends on.
  std::vector<std::optional<Array>> gradients(const Arrays& targets, const Arrays& seeds,
                                              const Arrays& arrays, const Variables& variables);

 private:
  struct State;
  State& state() const;

  std::unique_ptr<State> state_;
};

}  // namespace stoker
