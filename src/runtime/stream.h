// Queues of work on a device, and what keeps memory safe between them.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace stoker::runtime {

/// The work that a stream held when the event was recorded.
class Event {
 public:
  virtual ~Event() = default;

  virtual bool is_done() const = 0;
  /// Sleeps, where finishing a stream may spin.
  virtual void wait() const = 0;
  /// Both are timed, done, and of one device.
  virtual double seconds_since(const Event& earlier) const = 0;
};

/// Checks that were queued on a device, and may not have run yet.
class PendingCheck {
 public:
  virtual ~PendingCheck() = default;

  /// Never waits.
  virtual bool has_passed() const = 0;
  /// Waits for the checks, and throws if one failed.
  virtual void require() = 0;
};

/// Work on a stream runs in order. As it stands this is the host's, whose work is done once it is queued.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual std::shared_ptr<Event> record(bool is_timed);
  /// Holds later work back. The host waits instead for an event that the device cannot see.
  virtual void wait_for(const Event& event) { event.wait(); }
  virtual bool is_idle() const { return true; }
  /// The driver's own.
  virtual void* handle() const { return nullptr; }
  /// Throws the first failure of a check that nobody has been told of. It waits for those checks.
  virtual void report() {}

  /// Waits for all the work, and throws if the device has failed.
  void drain();

  /// Stands for the work queued so far, which `has_drained` then tells of without asking the device.
  std::uint64_t stamp() const { return drains_begun_; }
  bool has_drained(std::uint64_t stamp) const { return last_drain_done_ > stamp; }

 private:
  virtual void finish() {}

  std::atomic<std::uint64_t> drains_begun_{0};
  std::atomic<std::uint64_t> last_drain_done_{0};
};

/// The streams that may have queued work on a block of memory.
class StreamUses {
 public:
  /// Orders what `stream` does next after the block's writer, and for a write, after its readers too.
  void record(const std::shared_ptr<Stream>& stream, bool writes);

  /// Notes that the block was freed, so that no more work on it will be queued.
  void retire();
  /// Once retired: whether `stream` may take the block without waiting.
  bool can_be_reused_by(const Stream& stream) const;
  void wait_since_retired() const;

 private:
  struct User {
    std::shared_ptr<Stream> stream;
    std::uint64_t stamp = 0;
  };

  std::vector<User> users_;  // the writer first
};

}  // namespace stoker::runtime
