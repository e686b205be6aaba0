#include "backends/gpu/stream.h"

#include <algorithm>
#include <utility>

#include "graph/text.h"

namespace stoker::gpu {
namespace {

constexpr std::size_t kMostNamedInAFault = 8;
constexpr std::size_t kMostUnsettled = 256;

}  // namespace

class Stream::PendingCheck final : public runtime::PendingCheck {
 public:
  PendingCheck(Stream& stream, std::shared_ptr<const Checks> checks, std::shared_ptr<runtime::Buffer> status)
      : stream_(stream), checks_(std::move(checks)), status_(std::move(status)) {}

  bool has_passed() const override { return has_passed_; }
  bool is_reported() const { return has_passed_ || is_reported_; }

  void resolve() {
    const std::scoped_lock lock(mutex_);
    if (!status_) return;
    const QueueScope scope(stream_.driver_, stream_.queue_);
    try {
      stream_.with_fault_context(
          [&] { checks_->rethrow(stream_.driver_, DevicePointer{status_->address()}); });
      has_passed_ = true;
    } catch (const runtime::IndexCheckError&) {
      failure_ = std::current_exception();
    }
    status_.reset();
  }

  void require() override {
    resolve();
    is_reported_ = true;
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  Stream& stream_;  // kept alive by `status_`, and not used without it
  std::shared_ptr<const Checks> checks_;
  std::mutex mutex_;
  std::shared_ptr<runtime::Buffer> status_;
  std::exception_ptr failure_;
  std::atomic<bool> has_passed_{false};
  std::atomic<bool> is_reported_{false};
};

Stream::Stream(Driver& driver, int number)
    : driver_(driver),
      queue_(number == 0 ? nullptr : driver.create_queue()),
      stopwatch_(driver, Queue::Compute, queue_, text(driver.info().name, " stream ", number)) {}

Stream::~Stream() {
  try {
    stopwatch_.flush();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device has no times to give
  }
  if (queue_ != nullptr) driver_.destroy_queue(queue_);
}

std::shared_ptr<runtime::Event> Stream::record(bool is_timed) {
  const QueueScope scope(driver_, queue_);
  return driver_.mark(Queue::Compute, is_timed);
}

void Stream::wait_for(const runtime::Event& event) {
  const QueueScope scope(driver_, queue_);
  driver_.wait_for_event(Queue::Compute, event);
}

bool Stream::is_idle() const {
  const QueueScope scope(driver_, queue_);
  return driver_.is_idle();
}

void* Stream::handle() const { return queue_ != nullptr ? queue_ : driver_.default_queue(); }

void Stream::finish() {
  const QueueScope scope(driver_, queue_);
  with_fault_context([&] { driver_.finish(Queue::Compute); });
}

void Stream::note(std::shared_ptr<const std::string> operations) {
  const std::scoped_lock lock(mutex_);
  if (!recent_work_.empty() && recent_work_.back() == operations) return;
  if (recent_work_.size() == kMostNamedInAFault) recent_work_.pop_front();
  recent_work_.push_back(std::move(operations));
}

void Stream::with_fault_context(FunctionRef<void()> wait) {
  std::unique_lock lock(mutex_);
  const auto recent = std::exchange(recent_work_, {});
  lock.unlock();
  try {
    wait();
  } catch (const Error& error) {
    if (recent.empty() || typeid(error) != typeid(Error)) throw;
    std::string names;
    for (const auto& operations : recent) names += text(names.empty() ? "" : "; ", *operations);
    throw Error(text(error.what(), " The last operations queued before it: ", names, "."));
  }
}

std::shared_ptr<runtime::PendingCheck> Stream::await(std::shared_ptr<const Checks> checks,
                                                     std::shared_ptr<runtime::Buffer> status) {
  auto check = std::make_shared<PendingCheck>(*this, std::move(checks), std::move(status));
  std::unique_lock lock(mutex_);
  unreported_.push_back(check);
  const bool is_full = unreported_.size() > kMostUnsettled;
  lock.unlock();
  if (is_full) report();
  return check;
}

void Stream::report() {
  std::unique_lock lock(mutex_);
  const auto pending = std::exchange(unreported_, {});
  lock.unlock();
  for (const auto& check : pending) check->resolve();
  const auto failed = std::ranges::find_if(pending, [](const auto& v) { return !v->is_reported(); });
  if (failed != pending.end()) (*failed)->require();
}

}  // namespace stoker::gpu
