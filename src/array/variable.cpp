#include "stoker/variable.h"

#include "array/embedder.h"
#include "array/tape.h"
#include "array/trace.h"
#include "graph/text.h"

namespace stoker {

using detail::ArrayState;
using detail::Trace;

const std::function<void()>*& detail::VariableState::before_lock() {
  thread_local const std::function<void()>* hook = nullptr;
  return hook;
}

std::unique_lock<std::recursive_mutex> detail::VariableState::lock() {
  if (const auto* hook = before_lock()) (*hook)();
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
  state_->buffer->require_valid();
}

const ArraySpec& Variable::spec() const { return state_->spec; }

void detail::VariableState::own_buffer_on(runtime::Backend& device) {
  if (backend == &device && buffer.use_count() == 1 && !buffer->is_borrowed()) return;
  buffer = copy_buffer(device, *backend, *buffer, spec.bytes());
  backend = &device;
}

Array Variable::value() const {
  if (Trace* trace = Trace::current(); trace != nullptr && trace->records(*this))
    return detail::Tape::note_read(*this, trace->wrap(trace->read(*this)));
  const auto held = state_->lock();
  runtime::Backend& backend = *state_->backend;
  auto buffer = state_->buffer;
  if (state_->is_lent()) {
    backend.synchronize_with_others();
    buffer = detail::copy_buffer(backend, backend, *buffer, spec().bytes());
    backend.synchronize();
  }
  return detail::Tape::note_read(*this, ArrayState::wrap({state_->spec, &backend, std::move(buffer)}));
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
  runtime::Backend& backend = *state_->backend;
  auto buffer = detail::buffer_on(backend, value);
  buffer->require_valid();
  ++state_->version;
  if (!state_->is_lent()) {
    state_->buffer = std::move(buffer);
    return;
  }
  backend.synchronize_with_others();
  backend.copy(*state_->buffer, *buffer, spec().bytes());
  backend.synchronize();
}

}  // namespace stoker
