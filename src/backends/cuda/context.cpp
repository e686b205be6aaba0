#include "backends/cuda/context.h"

#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::cuda {

Context::Guard::Guard(Context& context) : api_(context.api_) {
  context.open();
  context.check(api_.push_context(context.context_), "enter its context");
}

Context::Guard::~Guard() {
  Handle popped = nullptr;
  api_.pop_context(&popped);
}

void Context::open() {
  fork_guard_.require_same_process(name_);
  const std::scoped_lock lock(mutex_);
  if (streams_.back() != nullptr) return;
  if (context_ == nullptr) check(api_.retain_primary_context(&context_, device_), "open its context");
  check(api_.push_context(context_), "enter its context");
  Result result = 0;
  // Non-blocking, so that other libraries' work on the default stream and ours do not wait for each other.
  for (Handle& stream : streams_) {
    if (result == 0 && stream == nullptr) result = api_.create_stream(&stream, kStreamNonBlocking);
  }
  Handle popped = nullptr;
  api_.pop_context(&popped);
  check(result, "create a stream");
}

Handle& Context::recording_stream() {
  thread_local Handle stream = nullptr;
  return stream;
}

Handle Context::stream(gpu::Queue queue) const {
  if (queue == gpu::Queue::Compute) {
    for (Handle chosen : {recording_stream(), owner_.chosen_queue()}) {
      if (chosen != nullptr) return chosen;
    }
  }
  return streams_[static_cast<int>(queue)];
}

void Context::synchronize() {
  const Guard guard(*this);
  const std::scoped_lock lock(recordings_);
  check(api_.synchronize_context(), "finish its work");
}

void Context::reach(Context& peer) {
  Handle other = peer.handle();
  const Guard guard(*this);
  const std::scoped_lock lock(mutex_);
  int is_linked = 0;
  // It may be on already, or be refused. The driver then stages the copies by itself.
  if (reached_.insert(&peer).second && api_.can_reach_peer(&is_linked, device_, peer.device_) == 0 &&
      is_linked != 0)
    api_.reach_peer(other, 0);
}

void Context::check(Result result, std::string_view action) const {
  if (result == 0) return;
  if (result == kOutOfMemory) {
    throw OutOfMemoryError(text(name_, " is out of memory: it could not ", action,
                                ". Other processes may hold its memory (`stoker devices` lists them)."));
  }
  throw Error(text(name_, " could not ", action, ": ", api_.name_of(result), ". `stoker selftest --device ",
                   name_, "` checks the card, and STOKER_DEVICE=cpu avoids it."));
}

void Context::quietly(FunctionRef<void(const DriverApi&)> action) noexcept {
  try {
    const Guard guard(*this);
    action(api_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next use of the device reports it
  }
}

}  // namespace stoker::cuda
