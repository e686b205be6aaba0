// Queues of work on one device that may run beside each other. Arrays can be used on any stream of their
// device, and freed at any time: Stoker orders the streams where it must.
//
// The CPU finishes each operation before it returns, so its streams order nothing.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace stoker {

namespace runtime {
class Backend;
class Event;
class Stream;
}  // namespace runtime

class Event;

/// Copies refer to the same stream.
class Stream {
 public:
  /// A new stream on `device`, by default the current one.
  explicit Stream(std::string_view device = {});

  /// The one that this thread queues its work for `device` on.
  static Stream current(std::string_view device = {});
  /// The one that every thread starts with.
  static Stream default_of(std::string_view device = {});

  std::string device() const;
  /// A CUstream or a cl_command_queue. Null on the CPU.
  void* handle() const;

  /// Makes it this thread's current stream for its device.
  void use() const;

  bool is_done() const;
  /// Waits for its work, and throws if any failed.
  void synchronize() const;
  /// Later work on it waits for `event`, which may be of any device.
  void wait(const Event& event) const;

  bool operator==(const Stream&) const = default;

 private:
  friend class Event;
  Stream(runtime::Backend& backend, std::shared_ptr<runtime::Stream> stream)
      : backend_(&backend), stream_(std::move(stream)) {}

  runtime::Backend* backend_;
  std::shared_ptr<runtime::Stream> stream_;
};

/// The work that a stream held when the event was last recorded. Until then it is done.
class Event {
 public:
  explicit Event(bool is_timed = true) : is_timed_(is_timed) {}

  void record(const Stream& stream = Stream::current());

  bool is_done() const;
  void synchronize() const;
  /// By the device's clock. It waits for both.
  double seconds_since(const Event& start) const;

 private:
  friend class Stream;

  bool is_timed_;
  runtime::Backend* backend_ = nullptr;
  std::shared_ptr<runtime::Event> event_;
};

}  // namespace stoker
