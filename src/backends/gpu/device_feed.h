// A feed, as kernels read it.
//
// Data that fits is uploaded once, and each step shuffles and gathers its own batch. Other data
// streams: the host gathers a group of batches into one of two pinned buffers while the device works
// through the other. Either way a step finds its rows from a counter on the device, so the same
// recorded steps serve the whole epoch. A series that fits is held as it is, not window by window.
#pragma once

#include "backends/gpu/stopwatch.h"
#include "backends/gpu/task.h"
#include "runtime/batch_reader.h"

namespace stoker::gpu {

class DeviceFeed {
 public:
  DeviceFeed(Backend& backend, runtime::BatchReader& reader);
  ~DeviceFeed();
  DeviceFeed(const DeviceFeed&) = delete;
  DeviceFeed& operator=(const DeviceFeed&) = delete;

  /// How many steps are queued, and streamed, at a time.
  std::int64_t group_steps() const { return group_steps_; }

  /// Its buffers, which follow a plan's own bindings. The first holds the counter.
  std::vector<void*> bindings() const;

  /// Tasks that fill bindings 0, 1, ... for steps like `batch`, where bindings() start at `first_binding`.
  std::vector<Task> gather_tasks(std::int64_t batch, int first_binding) const;

  /// The steps done since `begin`, as an i64.
  static Storage counter(int first_binding) { return {first_binding, 0, 8}; }
  std::int64_t read_counter() const;

  /// Sets the counter to zero, at step `first` of `epoch`.
  void begin(std::uint64_t epoch, std::int64_t first);

  /// Calls `queue_steps` for the next group, with its batches on their way.
  void feed_group(std::int64_t steps, FunctionRef<void()> queue_steps);

 private:
  /// Half of the staging memory, on the host and on the device.
  struct Slot {
    std::unique_ptr<PinnedMemory> pinned;
    std::unique_ptr<Event> copied;
    std::unique_ptr<Event> used;
  };

  /// The slot's pinned memory, once the device has read what it held.
  std::byte* reclaim(Slot& slot, std::int64_t bytes);
  void upload(const Column& column, runtime::Buffer& to);
  void stream(Slot& slot, std::int64_t to_row, std::int64_t steps);

  Driver& driver_;
  Stopwatch& transfers_;
  runtime::BatchReader& reader_;
  std::vector<std::int64_t> row_bytes_;  // of a sample
  bool is_resident_ = false;
  std::int64_t group_steps_ = 1;
  std::int64_t slot_rows_ = 0;
  std::shared_ptr<runtime::Buffer> control_;
  std::vector<std::shared_ptr<runtime::Buffer>> columns_;  // and last, the starts of resident windows
  std::array<Slot, 2> slots_;
  std::uint64_t epoch_ = 0;
  std::int64_t next_step_ = 0;
  std::int64_t groups_fed_ = 0;
};

}  // namespace stoker::gpu
