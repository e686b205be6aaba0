#include "backends/gpu/device_feed.h"

#include <algorithm>
#include <numeric>

#include "backends/gpu/backend.h"
#include "runtime/permutation.h"

namespace stoker::gpu {
namespace {

constexpr std::int64_t kMostGroupSteps = 32;
constexpr std::int64_t kSlotBytes = 16 << 20;

/// What the gather reads besides the data. As data rather than code, it lets any feed use one kernel.
struct Control {
  std::int64_t steps_done, first_step, batch_size, rows;
  std::int64_t ring_steps;  // streamed data lies in a ring of this many batches; 0 if it is resident
  std::int64_t shuffle, seed, epoch;
  std::int64_t rectangle_rows, rectangle_columns;
};

constexpr std::string_view kFindRow = R"(GLOBAL const i64* const control = $control;
const i64 step = control[1] + control[0];
i64 row = (control[4] > 0 ? control[0] % control[4] : step) * control[2];
if (control[5] == $by_rows) row = permuted_i64(row + n, control[3], control[8], control[9], control[6], control[7]);
else if (control[5] == $within_batches) row += permuted_i64(n, $rows, control[8], control[9], control[6] ^ mix_bits_u64(step), control[7]);
else row += n;
)";

}  // namespace

DeviceFeed::DeviceFeed(Backend& backend, runtime::BatchReader& reader)
    : driver_(backend.driver()), reader_(reader), control_(backend.allocate(sizeof(Control))) {
  for (const ArraySpec& spec : reader.specs_of(0))
    row_bytes_.push_back(static_cast<std::int64_t>(spec.bytes()) / reader.rows_in(0));
  const std::int64_t row_bytes = std::max<std::int64_t>(std::reduce(row_bytes_.begin(), row_bytes_.end()), 1);
  const std::int64_t batch_bytes = row_bytes * reader.rows_in(0);

  // At most half of what is left, so that validation data and other processes find room too.
  const memory::Stats stats = backend.memory().stats();
  const auto allowance = static_cast<std::int64_t>(std::min(stats.limit - std::min(stats.in_use, stats.limit),
                                                            driver_.room() + stats.reserved - stats.in_use) /
                                                   2);
  is_resident_ = reader.row_count() <= allowance / row_bytes;
  group_steps_ = is_resident_ ? kMostGroupSteps
                              : std::clamp<std::int64_t>(std::min(kSlotBytes, allowance / 2) / batch_bytes, 1,
                                                         kMostGroupSteps);
  slot_rows_ = is_resident_ ? std::clamp<std::int64_t>(kSlotBytes / row_bytes, 1, reader.row_count())
                            : group_steps_ * reader.rows_in(0);
  for (const std::int64_t bytes : row_bytes_)
    columns_.push_back(backend.allocate(bytes * (is_resident_ ? reader.row_count() : 2 * slot_rows_)));

  // The pool's blocks may still be in use by kernels that are queued.
  for (Slot& slot : slots_) slot.used = driver_.mark(Queue::Compute);
  if (is_resident_) upload_everything();
}

DeviceFeed::~DeviceFeed() {
  try {
    driver_.finish(Queue::Transfer);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device copies nothing more
  }
}

void DeviceFeed::send(Slot& slot, std::int64_t to_row, std::int64_t rows,
                      FunctionRef<void(const std::vector<void*>&)> fill) {
  std::vector<std::int64_t> starts{0};
  for (const std::int64_t bytes : row_bytes_)
    starts.push_back(starts.back() + round_up(bytes * slot_rows_, 64));
  if (!slot.pinned) slot.pinned = driver_.allocate_pinned(std::max<std::int64_t>(starts.back(), 1));
  if (slot.copied) slot.copied->wait();
  std::vector<void*> places;
  for (std::size_t i = 0; i < columns_.size(); ++i) places.push_back(slot.pinned->data() + starts[i]);
  fill(places);

  slot.used->hold_back(Queue::Transfer);
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    driver_.write_pinned({columns_[i]->address(), static_cast<std::size_t>(to_row * row_bytes_[i])},
                         places[i], rows * row_bytes_[i]);
  }
  slot.copied = driver_.mark(Queue::Transfer);
}

void DeviceFeed::upload_everything() {
  for (std::int64_t first = 0; first < reader_.row_count(); first += slot_rows_) {
    const std::int64_t rows = std::min(slot_rows_, reader_.row_count() - first);
    reader_.seek_in_order(first, rows);
    send(slots_[first / slot_rows_ % 2], first, rows,
         [&](const std::vector<void*>& places) { reader_.read(places, 0, 1); });
  }
  driver_.finish(Queue::Transfer);
  slots_ = {};
}

std::vector<void*> DeviceFeed::bindings() const {
  std::vector<void*> addresses{control_->address()};
  for (const auto& column : columns_) addresses.push_back(column->address());
  return addresses;
}

std::vector<Task> DeviceFeed::gather_tasks(std::int64_t rows, int first_binding) const {
  const Storage control{first_binding, 0, sizeof(Control)};
  const std::string find_row =
      expand(kFindRow, {{"control", pointer_to(control, "i64")},
                        {"rows", rows},
                        {"by_rows", static_cast<int>(Shuffle::Rows)},
                        {"within_batches", static_cast<int>(Shuffle::WithinBatches)}});
  std::vector<Task> tasks;
  for (int i = 0; i < std::ssize(columns_); ++i) {
    if (row_bytes_[i] == 0) continue;
    // In the widest words that divide a row.
    const std::int64_t word = std::gcd(row_bytes_[i], 16);
    const std::string type = word == 16 ? "uint4" : text("u", 8 * word);
    const Storage from{first_binding + 1 + i, 0, 1};
    const Storage to{i, 0, rows * row_bytes_[i]};
    Task& task = tasks.emplace_back(Task{.depth = 64, .reads = {control, from}, .writes = {to}});
    task.cover(to.bytes / word,
               expand("const idx n = i / $words;\n$find_row$to[i] = $from[row * $words + i % $words];\n",
                      {{"words", row_bytes_[i] / word},
                       {"find_row", find_row},
                       {"to", pointer_to(to, type)},
                       {"from", pointer_to(from, type)}}));
  }
  return tasks;
}

std::int64_t DeviceFeed::read_counter() const {
  std::int64_t steps = 0;
  driver_.read(&steps, {control_->address()}, sizeof(steps));
  return steps;
}

void DeviceFeed::begin(std::uint64_t epoch, std::int64_t first) {
  const Shuffle shuffle = is_resident_ ? reader_.shuffle() : Shuffle::None;
  const runtime::Permutation order(shuffle == Shuffle::Rows ? reader_.row_count() : reader_.rows_in(first), 0,
                                   0);
  const Control control{0,
                        first,
                        reader_.rows_in(0),
                        reader_.row_count(),
                        is_resident_ ? 0 : 2 * group_steps_,
                        static_cast<std::int64_t>(shuffle),
                        static_cast<std::int64_t>(reader_.seed()),
                        static_cast<std::int64_t>(epoch),
                        order.rows(),
                        order.columns()};
  driver_.write({control_->address()}, &control, sizeof(control));
  epoch_ = epoch;
  next_step_ = first;
  groups_fed_ = 0;
}

void DeviceFeed::feed_group(std::int64_t steps, FunctionRef<void()> queue_steps) {
  if (is_resident_) return queue_steps();
  const std::int64_t half = groups_fed_++ % 2;
  Slot& slot = slots_[half];
  const std::int64_t batch_rows = reader_.rows_in(next_step_);
  send(slot, half * slot_rows_, steps * batch_rows, [&](std::vector<void*> places) {
    for (std::int64_t step = 0; step < steps; ++step) {
      reader_.seek(epoch_, next_step_++);
      reader_.read(places, 0, 1);
      for (std::size_t i = 0; i < places.size(); ++i)
        places[i] = static_cast<std::byte*>(places[i]) + batch_rows * row_bytes_[i];
    }
  });
  slot.copied->hold_back(Queue::Compute);
  queue_steps();
  slot.used = driver_.mark(Queue::Compute);
}

}  // namespace stoker::gpu
