#include "stoker/streams.h"

#include "array/embedder.h"
#include "backends/registry.h"
#include "graph/text.h"

namespace stoker {

using runtime::named_or_current;

Stream::Stream(std::string_view device)
    : backend_(&named_or_current(device)), stream_(backend_->make_stream()) {}

Stream Stream::current(std::string_view device) {
  runtime::Backend& backend = named_or_current(device);
  return {backend, backend.stream()};
}

Stream Stream::default_of(std::string_view device) {
  runtime::Backend& backend = named_or_current(device);
  return {backend, backend.default_stream()};
}

std::string Stream::device() const { return backend_->info().name; }

void* Stream::handle() const { return stream_->handle(); }

void Stream::use() const { backend_->use(stream_); }

bool Stream::is_done() const { return stream_->is_idle(); }

void Stream::synchronize() const {
  const detail::LongWork waiting;
  stream_->drain();
  stream_->report();
}

void Stream::wait(const Event& event) const {
  const detail::LongWork may_wait;
  if (event.event_) stream_->wait_for(*event.event_);
}

void Event::record(const Stream& stream) {
  event_ = stream.stream_->record(is_timed_);
  backend_ = stream.backend_;
}

bool Event::is_done() const { return !event_ || event_->is_done(); }

void Event::synchronize() const {
  const detail::LongWork waiting;
  if (event_) event_->wait();
}

double Event::seconds_since(const Event& start) const {
  if (!event_ || !start.event_ || !is_timed_ || !start.is_timed_)
    throw ValueError("the time between two events needs both to be recorded, and made with timing on");
  if (backend_ != start.backend_) {
    throw ValueError(text("the events are of ", start.backend_->info().name, " and of ",
                          backend_->info().name, ", whose clocks differ. Record both on one device."));
  }
  start.synchronize();
  synchronize();
  return event_->seconds_since(*start.event_);
}

}  // namespace stoker
