#include "backends/gpu/device_feed.h"

#include <algorithm>
#include <numeric>

#include "backends/gpu/backend.h"
#include "runtime/permutation.h"
#include "runtime/profile.h"

namespace stoker::gpu {
namespace {

const runtime::Site kStaging{runtime::Activity::Input, "gathering data for the device"};

constexpr std::int64_t kMostGroupSteps = 32;
constexpr std::int64_t kSlotBytes = 16 << 20;

/// What the gather reads besides the data. As data rather than code, it lets any feed use one kernel.
struct GatherControl {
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
else if (control[5] == $by_batches && $rows == control[2]) row = permuted_i64(step, control[3] / $rows, control[8], control[9], control[6], control[7]) * $rows + n;
else row += n;
)";

/// What a device holds of a feed that fits: the columns as they are, and the starts if any has a window.
std::vector<Column> stored_columns(const Feed& feed) {
  std::vector<Column> columns;
  for (const Column& column : feed.columns)
    columns.push_back({column.parts, column.dtype, {}, column.copies});
  if (!feed.starts.empty())
    columns.push_back({{{feed.starts.data(), {DType::Int64, {std::ssize(feed.starts)}}}}, DType::Int64});
  return columns;
}

double bytes_of(const Column& column) {
  double elements = 0;
  for (const HostView& part : column.parts) elements += static_cast<double>(part.spec.size());
  return elements * static_cast<double>(size_of(column.dtype));
}

}  // namespace

DeviceFeed::DeviceFeed(Backend& backend, runtime::BatchReader& reader)
    : driver_(backend.driver()),
      transfers_(backend.transfers()),
      reader_(reader),
      control_(backend.allocate(sizeof(GatherControl))) {
  for (const ArraySpec& spec : reader.specs_of(0))
    row_bytes_.push_back(static_cast<std::int64_t>(spec.bytes()) / reader.rows_in(0));
  const std::int64_t row_bytes = std::max<std::int64_t>(std::reduce(row_bytes_.begin(), row_bytes_.end()), 1);
  const std::int64_t batch_bytes = row_bytes * reader.rows_in(0);

  const std::vector<Column> stored = stored_columns(reader.feed());
  static std::mutex sharing;
  std::unique_lock lock(sharing, std::defer_lock);
  if (std::ranges::any_of(stored, [](const Column& column) { return column.copies != nullptr; })) lock.lock();
  std::vector<std::shared_ptr<runtime::Buffer>> present;
  double missing_bytes = 0;
  for (const Column& column : stored) {
    if (!present.emplace_back(column.copies ? column.copies->by_device[backend.info().name] : nullptr))
      missing_bytes += bytes_of(column);
  }

  // At most half of what is left, so that validation data and other processes find room too.
  const memory::Stats stats = backend.memory().stats();
  const auto allowance = static_cast<std::int64_t>(std::min(stats.limit - std::min(stats.in_use, stats.limit),
                                                            driver_.room() + stats.reserved - stats.in_use) /
                                                   2);
  is_resident_ = missing_bytes <= static_cast<double>(allowance);
  group_steps_ = is_resident_ ? kMostGroupSteps
                              : std::clamp<std::int64_t>(std::min(kSlotBytes, allowance / 2) / batch_bytes, 1,
                                                         kMostGroupSteps);
  slot_rows_ = group_steps_ * reader.rows_in(0);
  for (std::size_t i = 0; i < (is_resident_ ? stored.size() : row_bytes_.size()); ++i) {
    const std::size_t bytes =
        is_resident_ ? static_cast<std::size_t>(bytes_of(stored[i])) : 2 * slot_rows_ * row_bytes_[i];
    columns_.push_back(is_resident_ && present[i] ? present[i] : backend.allocate(bytes));
  }

  // The pool's blocks may still be in use by kernels that are queued.
  for (Slot& slot : slots_) slot.used = driver_.mark(Queue::Compute);
  for (std::size_t i = 0; is_resident_ && i < stored.size(); ++i) {
    if (!present[i]) upload(stored[i], *columns_[i]);
    if (stored[i].copies) stored[i].copies->by_device[backend.info().name] = columns_[i];
  }
  if (is_resident_) slots_ = {};
}

DeviceFeed::~DeviceFeed() {
  try {
    driver_.finish(Queue::Transfer);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device copies nothing more
  }
}

std::byte* DeviceFeed::reclaim(Slot& slot, std::int64_t bytes) {
  if (!slot.pinned) slot.pinned = driver_.allocate_pinned(std::max<std::int64_t>(bytes, 1));
  if (slot.copied) slot.copied->wait();
  driver_.wait_for_event(Queue::Transfer, *slot.used);
  return slot.pinned->data();
}

void DeviceFeed::upload(const Column& column, runtime::Buffer& to) {
  const runtime::Span span(kStaging);
  runtime::BatchReader reader({.columns = {column}, .batch_size = 1});
  const auto row_bytes = static_cast<std::int64_t>(reader.specs_of(0)[0].bytes());
  if (row_bytes == 0) return;
  const std::int64_t most =
      std::clamp<std::int64_t>(kSlotBytes / std::max<std::int64_t>(row_bytes, 8), 1, reader.row_count());
  for (std::int64_t first = 0; first < reader.row_count(); first += most) {
    Slot& slot = slots_[first / most % 2];
    const std::int64_t rows = std::min(most, reader.row_count() - first);
    void* const staged = reclaim(slot, most * row_bytes);
    reader.seek_in_order(first, rows);
    reader.read({&staged, 1}, 0, 1);
    transfers_.time_copy([&] {
      driver_.write_pinned({to.address(), static_cast<std::size_t>(first * row_bytes)}, staged,
                           rows * row_bytes);
    });
    slot.copied = driver_.mark(Queue::Transfer);
  }
  driver_.finish(Queue::Transfer);
  for (Slot& slot : slots_) slot.pinned.reset();
}

void DeviceFeed::stream(Slot& slot, std::int64_t to_row, std::int64_t steps) {
  const runtime::Span span(kStaging);
  std::vector<std::int64_t> starts{0};
  for (const std::int64_t bytes : row_bytes_)
    starts.push_back(starts.back() + round_up(bytes * slot_rows_, 64));
  std::byte* const staged = reclaim(slot, starts.back());
  const std::int64_t batch_rows = reader_.rows_in(next_step_);
  std::vector<void*> places(columns_.size());
  for (std::int64_t step = 0; step < steps; ++step) {
    for (std::size_t i = 0; i < places.size(); ++i)
      places[i] = staged + starts[i] + step * batch_rows * row_bytes_[i];
    reader_.seek(epoch_, next_step_++);
    reader_.read(places, 0, 1);
  }
  transfers_.time_copy([&] {
    for (std::size_t i = 0; i < columns_.size(); ++i) {
      driver_.write_pinned({columns_[i]->address(), static_cast<std::size_t>(to_row * row_bytes_[i])},
                           staged + starts[i], steps * batch_rows * row_bytes_[i]);
    }
  });
  slot.copied = driver_.mark(Queue::Transfer);
}

std::vector<void*> DeviceFeed::bindings() const {
  std::vector<void*> addresses{control_->address()};
  for (const auto& column : columns_) addresses.push_back(column->address());
  return addresses;
}

std::vector<Task> DeviceFeed::gather_tasks(std::int64_t batch, int first_binding) const {
  const compiler::Share share = reader_.share_of(batch);
  const std::int64_t rows = share.count();
  const Storage control{first_binding, 0, sizeof(GatherControl)};
  const std::string find_row =
      expand(kFindRow, {{"control", pointer_to(control, "i64")},
                        {"rows", share.rows},
                        {"by_rows", static_cast<int>(Shuffle::Rows)},
                        {"by_batches", static_cast<int>(Shuffle::Batches)},
                        {"within_batches", static_cast<int>(Shuffle::WithinBatches)}});
  std::vector<Task> tasks;
  const Storage starts{first_binding + static_cast<int>(columns_.size()), 0, 1};
  for (int i = 0; i < std::ssize(row_bytes_); ++i) {
    if (row_bytes_[i] == 0) continue;
    const std::optional<Window> window = is_resident_ ? reader_.feed().columns[i].window : std::nullopt;
    const std::int64_t length = window ? window->length.value_or(1) : 1;
    // In the widest words that divide a row.
    const std::int64_t word = std::gcd(row_bytes_[i] / length, 16);
    const std::int64_t words = row_bytes_[i] / length / word;
    const std::string type = word == 16 ? "uint4" : text("u", 8 * word);
    const Storage from{first_binding + 1 + i, 0, 1};
    const Storage to{i, 0, rows * row_bytes_[i]};
    Task& task = tasks.emplace_back(Task{.depth = 64, .reads = {control, from}, .writes = {to}});
    if (window) task.reads.push_back(starts);
    const std::string slide = window
                                  ? text("row = ", pointer_to(starts, "i64"), "[row] + ", window->offset,
                                         " + (i64)(i / ", words, " % ", length, ") * ", window->step, ";\n")
                                  : "";
    task.cover(to.bytes / word, expand("const idx n = $first + i / $sample_words;\n$find_row$to[i] = "
                                       "$from[row * $words + i % $words];\n",
                                       {{"words", words},
                                        {"first", is_resident_ ? share.first() : 0},
                                        {"sample_words", words * length},
                                        {"find_row", find_row + slide},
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
  const Shuffle shuffle = is_resident_ ? reader_.feed().shuffle : Shuffle::None;
  const runtime::Permutation order(shuffle == Shuffle::Rows      ? reader_.row_count()
                                   : shuffle == Shuffle::Batches ? reader_.row_count() / reader_.batch_size()
                                                                 : reader_.share_of(first).rows,
                                   0, 0);
  const GatherControl control{0,
                              first,
                              is_resident_ ? reader_.batch_size() : reader_.rows_in(0),
                              reader_.row_count(),
                              is_resident_ ? 0 : 2 * group_steps_,
                              static_cast<std::int64_t>(shuffle),
                              static_cast<std::int64_t>(reader_.feed().seed),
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
  if (!driver_.can_split_allocations()) slot.used = driver_.mark(Queue::Compute);  // the other half too
  stream(slot, half * slot_rows_, steps);
  driver_.wait_for_event(Queue::Compute, *slot.copied);
  queue_steps();
  slot.used = driver_.mark(Queue::Compute);
}

}  // namespace stoker::gpu
