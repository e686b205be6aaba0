// Optimizers for C++ programs. They are ordinary array code, as a user's own would be, and the
// compiler fuses each update into the product that gives its gradient.
#pragma once

#include "stoker/variable.h"

namespace stoker {

class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Takes one step, given a gradient for each weight.
  void apply(const Arrays& gradients) const;

  /// Assigning it needs no new compilation.
  const Variable& learning_rate() const { return learning_rate_; }

 protected:
  Optimizer(Variables weights, float learning_rate);

  /// A variable of zeros beside each weight.
  Variables make_slots() const;

  /// What to subtract from weight `i`. `step` counts from 1.
  virtual Array descent(std::size_t i, const Array& gradient, const Array& rate, const Array& step) const = 0;

 private:
  Variables weights_;
  Variable learning_rate_;
  Variable steps_;
};

class Sgd final : public Optimizer {
 public:
  explicit Sgd(Variables weights, float learning_rate = 0.01F, double momentum = 0);

 private:
  Array descent(std::size_t i, const Array& gradient, const Array& rate, const Array& step) const override;

  double momentum_;
  Variables velocities_;
};

class Adam final : public Optimizer {
 public:
  explicit Adam(Variables weights, float learning_rate = 0.001F, double beta1 = 0.9, double beta2 = 0.999,
                double epsilon = 1e-7);

 private:
  Array descent(std::size_t i, const Array& gradient, const Array& rate, const Array& step) const override;

  double beta1_, beta2_, epsilon_;
  Variables means_, squares_;
};

}  // namespace stoker
