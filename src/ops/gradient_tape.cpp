#include "stoker/gradient_tape.h"

#include "array/tape.h"
#include "array/trace.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker {

struct GradientTape::State : detail::Tape {};

GradientTape::GradientTape() = default;
GradientTape::~GradientTape() = default;

GradientTape::State& GradientTape::state() const {
  if (!state_)
    throw ValueError("the gradient tape has recorded nothing. Use it in a `with` block, or start it.");
  return *state_;
}

void GradientTape::start() {
  if (!state_) state_ = std::make_unique<State>();
  state_->turn_on();
}

void GradientTape::stop() { state().turn_off(); }

void GradientTape::watch(const Array& array) {
  if (!is_float(array.dtype()))
    throw TypeError(text("watch: there is no gradient for ", array.spec(), ". Cast it to a float type."));
  state().watch(array);
}

std::vector<std::optional<Array>> GradientTape::gradients(const Arrays& targets, const Arrays& seeds,
                                                          const Arrays& arrays, const Variables& variables) {
  if (detail::specs_of(targets) != detail::specs_of(seeds)) {
    throw ValueError(text("gradient: the targets are ", detail::specs_of(targets),
                          ", but their own gradients ", detail::specs_of(seeds), ". Give one like each."));
  }
  return state().gradients(targets, seeds, arrays, variables);
}

}  // namespace stoker
