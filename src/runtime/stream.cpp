#include "runtime/stream.h"

#include <algorithm>
#include <chrono>
#include <mutex>

namespace stoker::runtime {
namespace {

class CompletedEvent final : public Event {
 public:
  bool is_done() const override { return true; }
  void wait() const override {}
  double seconds_since(const Event& earlier) const override {
    return std::chrono::duration<double>(time_ - static_cast<const CompletedEvent&>(earlier).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

}  // namespace

std::shared_ptr<Event> Stream::record(bool /*is_timed*/) { return std::make_shared<CompletedEvent>(); }

void Stream::drain() {
  const std::uint64_t number = ++drains_begun_;
  finish();
  // A slower drain that began earlier may set this back, which only delays the reuse of memory.
  last_drain_done_ = number;
}

void StreamUses::record(const std::shared_ptr<Stream>& stream, bool writes) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const bool is_known = std::ranges::find(users_, stream, &User::stream) != users_.end();
  if (is_known && (!writes || users_.size() == 1)) return;
  for (const User& user : users_) {
    if (user.stream != stream) stream->wait_for(*user.stream->record(false));
    if (!writes) break;
  }
  if (writes) users_.clear();
  users_.push_back({stream});
}

void StreamUses::retire() {
  for (User& user : users_) user.stamp = user.stream->stamp();
}

bool StreamUses::can_be_reused_by(const Stream& stream) const {
  return std::ranges::all_of(users_, [&](const User& user) {
    return user.stream.get() == &stream || user.stream->has_drained(user.stamp);
  });
}

void StreamUses::wait_since_retired() const {
  for (const User& user : users_) {
    if (!user.stream->has_drained(user.stamp)) user.stream->drain();
  }
}

}  // namespace stoker::runtime
