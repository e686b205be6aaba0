#include "tiles/worker.h"

#include <sys/resource.h>

#include "backends/gpu/backend.h"

namespace stoker::tiles {
namespace {

using gpu::Queue;

long disk_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

}  // namespace

Worker::Worker(const Tiling& tiling, const Stacks& stacks, runtime::Backend& device, int threads)
    : tiling_(tiling),
      stacks_(stacks),
      device_(device),
      driver_(gpu::driver_of(device)),
      threads_(threads),
      steps_{tiling.load_step(device, false), tiling.load_step(device, true)},
      workspace_(device.allocate(std::max(steps_[0]->workspace_bytes(), steps_[1]->workspace_bytes()))),
      a_(make_slots(tiling.tile.of_a())),
      b_(make_slots(tiling.tile.of_b())),
      results_(make_slots(tiling.tile.of_result())),
      disk_faults_at_start_(disk_faults()) {}

Worker::~Worker() {
  try {
    if (driver_ != nullptr) driver_->finish(Queue::Transfer);
    device_.stream()->drain();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device copies nothing more
  }
}

std::vector<Worker::Slot> Worker::make_slots(const Triple& extents) {
  std::vector<Slot> slots(copies_on(device_));
  for (Slot& slot : slots) {
    slot.buffer = device_.allocate(tiling_.bytes_of(extents));
    if (driver_ == nullptr) continue;
    slot.pinned = driver_->allocate_pinned(tiling_.bytes_of(extents));
    slot.used = driver_->mark(Queue::Compute);
  }
  return slots;
}

void Worker::fill(Slot& slot, const Stack& stack, const Triple& corner, const Triple& extents) {
  if (slot.copied) slot.copied->wait();
  stack.read(corner, extents, slot.on_host(), threads_);
  if (driver_ == nullptr) return;
  driver_->wait_for_event(Queue::Transfer, *slot.used);
  driver_->write_pinned({slot.buffer->address()}, slot.on_host(), tiling_.bytes_of(extents));
  slot.copied = driver_->mark(Queue::Transfer);
  driver_->wait_for_event(Queue::Compute, *slot.copied);
}

/// Only once the disk has been waited for: asking about pages that are in memory costs time too.
void Worker::read_ahead(std::int64_t tile, std::int64_t step) {
  if (step >= tiling_.steps_in_a_tile() || disk_faults() == disk_faults_at_start_) return;
  const Extents corner = tiling_.corner_of(tile, step);
  stacks_.a.expect(corner.of_a(), tiling_.tile.of_a());
  stacks_.b.expect(corner.of_b(), tiling_.tile.of_b());
}

void Worker::queue(std::int64_t tile, std::int64_t step) {
  const Extents corner = tiling_.corner_of(tile, step);
  Slot& a = a_[steps_queued_ % a_.size()];
  Slot& b = b_[steps_queued_++ % b_.size()];
  Slot& result = results_[tiles_queued_ % results_.size()];
  fill(a, stacks_.a, corner.of_a(), tiling_.tile.of_a());
  fill(b, stacks_.b, corner.of_b(), tiling_.tile.of_b());
  read_ahead(tile, step + 1);
  steps_[step == 0 ? 0 : 1]->run(
      std::array{a.buffer->address(), b.buffer->address(), result.buffer->address(), workspace_->address()});
  if (driver_ != nullptr) {
    for (Slot* slot : {&a, &b, &result}) slot->used = driver_->mark(Queue::Compute);
  }
  // The previous tile comes back while the device works on this one.
  deliver();
  if (step + 1 < tiling_.steps_in_a_tile()) return;
  undelivered_ = tile;
  ++tiles_queued_;
  if (driver_ == nullptr) deliver();
}

void Worker::deliver() {
  if (!undelivered_) return;
  const Slot& result = results_[(tiles_queued_ - 1) % results_.size()];
  const Triple extents = tiling_.tile.of_result();
  if (driver_ != nullptr) {
    driver_->wait_for_event(Queue::Transfer, *result.used);
    driver_->read_pinned(result.on_host(), {result.buffer->address()}, tiling_.bytes_of(extents));
    driver_->mark(Queue::Transfer)->wait();
  }
  stacks_.out.write(tiling_.corner_of(*std::exchange(undelivered_, {}), 0).of_result(), extents,
                    result.on_host(), threads_);
}

}  // namespace stoker::tiles
