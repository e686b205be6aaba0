#include "stoker/optimizers.h"

#include "graph/text.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/error.h"

namespace stoker {

Optimizer::Optimizer(Variables weights, float learning_rate)
    : weights_(std::move(weights)),
      learning_rate_(full({}, learning_rate)),
      steps_(zeros({}, DType::Int64)) {}

Variables Optimizer::make_slots() const {
  Variables slots;
  for (const Variable& weight : weights_) slots.emplace_back(zeros(weight.spec().shape, weight.spec().dtype));
  return slots;
}

void Optimizer::apply(const Arrays& gradients) const {
  if (gradients.size() != weights_.size())
    throw ValueError(text("the optimizer has ", weights_.size(), " weights but was given ", gradients.size(),
                          " gradients"));
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (gradients[i].spec() != weights_[i].spec())
      throw ValueError(
          text("weight ", i, " is ", weights_[i].spec(), " but its gradient is ", gradients[i].spec()));
  }
  steps_.assign(steps_.value() + 1);
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    const DType dtype = gradients[i].dtype();
    weights_[i].assign(weights_[i].value() - descent(i, gradients[i], astype(learning_rate_.value(), dtype),
                                                     astype(steps_.value(), dtype)));
  }
}

Sgd::Sgd(Variables weights, float learning_rate, double momentum)
    : Optimizer(std::move(weights), learning_rate),
      momentum_(momentum),
      velocities_(momentum != 0 ? make_slots() : Variables{}) {}

Array Sgd::descent(std::size_t i, const Array& gradient, const Array& rate, const Array& /*step*/) const {
  if (momentum_ == 0) return gradient * rate;
  velocities_[i].assign(gradient * rate + velocities_[i].value() * momentum_);
  return velocities_[i].value();
}

Adam::Adam(Variables weights, float learning_rate, double beta1, double beta2, double epsilon)
    : Optimizer(std::move(weights), learning_rate),
      beta1_(beta1),
      beta2_(beta2),
      epsilon_(epsilon),
      means_(make_slots()),
      squares_(make_slots()) {}

Array Adam::descent(std::size_t i, const Array& gradient, const Array& rate, const Array& step) const {
  const auto decay_toward = [](const Variable& average, const Array& sample, double beta) {
    average.assign(average.value() + (sample - average.value()) * (1 - beta));
    return average.value();
  };
  const Array unbiased_rate = rate * sqrt(1 - power(beta2_, step)) / (1 - power(beta1_, step));
  const Array mean = decay_toward(means_[i], gradient, beta1_);
  const Array spread = sqrt(decay_toward(squares_[i], square(gradient), beta2_)) + epsilon_;
  return mean * unbiased_rate / spread;
}

}  // namespace stoker
