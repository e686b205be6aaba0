#include "stoker/variable.h"

#include "array/embedder.h"
#include "array/tape.h"
#include "array/trace.h"
#include "graph/text.h"

namespace stoker {

using detail::ArrayState;
using detail::Trace;

std::unique_lock<std::recursive_mutex> detail::VariableState::lock() {
  std::unique_lock held(mutex, std::try_to_lock);
  if (!held) {
    const LongWork waiting;
    held.lock();
  }
  return held;
}

Variable::Variable(const Array& initial) : state_(std::make_shared<detail::VariableState>()) {
  state_->spec = initial.spec();
  state_->backend = &detail::backend_for({initial});
  state_->buffer = detail::buffer_on(*state_->backend, initial);
}

const ArraySpec& Variable::spec() const { return state_->spec; }

Array Variable::value() const {
  if (Trace* trace = Trace::current(); trace != nullptr && trace->records(*this))
    return trace->wrap(trace->read(*this));
  const auto held = state_->lock();
  Array snapshot = ArrayState::wrap({state_->spec, state_->backend, state_->buffer});
  detail::Tape::note_read(*this, snapshot);
  return snapshot;
}

void Variable::assign(const Array& value) const {
  if (value.spec() != spec()) {
    throw ValueError(text("assign: the variable is ", spec(), " but the value is ", value.spec(),
                          ". Cast or reshape the value."));
  }
  if (is_tracing()) {
    Trace::current()->write(*this, Trace::current()->resolve(value));
    return;
  }
  const auto held = state_->lock();
  state_->buffer = detail::buffer_on(*state_->backend, value);
}

}  // namespace stoker
