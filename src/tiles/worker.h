// Takes one device through tiles. On a GPU, one step's copies run beside the previous step's product.
#pragma once

#include "backends/gpu/driver.h"
#include "tiles/tiling.h"

namespace stoker::tiles {

struct Stacks {
  Stack a, b, out;
};

class Worker {
 public:
  Worker(const Tiling& tiling, const Stacks& stacks, runtime::Backend& device, int threads);
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  /// A tile's steps come in order.
  void queue(std::int64_t tile, std::int64_t step);
  /// Writes out the last tile whose steps were all queued, if it is still on the device.
  void deliver();

 private:
  /// A buffer on the device, and the host memory through which it is reached.
  struct Slot {
    std::shared_ptr<runtime::Buffer> buffer;
    std::unique_ptr<gpu::PinnedMemory> pinned;
    std::unique_ptr<runtime::Event> copied, used;

    std::byte* on_host() const {
      return pinned ? pinned->data() : static_cast<std::byte*>(buffer->address());
    }
  };

  std::vector<Slot> make_slots(const Triple& extents);
  void fill(Slot& slot, const Stack& stack, const Triple& corner, const Triple& extents);
  void read_ahead(std::int64_t tile, std::int64_t step);

  const Tiling& tiling_;
  const Stacks& stacks_;
  runtime::Backend& device_;
  gpu::Driver* driver_;
  int threads_;
  std::array<std::unique_ptr<runtime::Executable>, 2> steps_;  // the first of a tile, and the rest
  std::shared_ptr<runtime::Buffer> workspace_;
  std::vector<Slot> a_, b_, results_;
  std::int64_t steps_queued_ = 0;
  std::int64_t tiles_queued_ = 0;
  std::optional<std::int64_t> undelivered_;
  long disk_faults_at_start_;
};

}  // namespace stoker::tiles
