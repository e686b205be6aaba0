#include "runtime/batch_reader.h"

#include <algorithm>
#include <numeric>

#include "graph/shapes.h"
#include "graph/text.h"
#include "runtime/permutation.h"
#include "stoker/error.h"

namespace stoker::runtime {
namespace {

struct Range {
  std::int64_t first, last;
};

Range range_of(std::int64_t count, int part, int parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

}  // namespace

BatchReader::BatchReader(const Feed& feed, int part, int parts)
    : feed_(feed), batch_size_(feed.batch_size), part_(part), parts_(parts) {
  if (batch_size_ < 1) throw ValueError(text("batch_size is ", batch_size_, ": it must be at least 1"));
  if (feed.columns.empty()) throw ValueError("the feed has no columns: give it at least one array");
  if (!feed.starts.empty()) extreme_starts_ = std::ranges::minmax(feed.starts);
  for (const Column& column : feed.columns) add_column(column);
  if (rows_ == 0) throw ValueError("the data has no rows: give at least one sample");
  batch_size_ = std::min(batch_size_, rows_);
  chosen_.reserve(batch_size_);
}

void BatchReader::add_column(const Column& column) {
  if (column.parts.empty()) throw ValueError("a column of the feed has no arrays: give it at least one");
  std::int64_t width = 0;
  Shape row_shape;
  for (const HostView& part : column.parts) {
    const Shape& shape = part.spec.shape;
    if (shape.empty() || (column.parts.size() > 1 && shape.size() != 2)) {
      throw ValueError(
          text("a column is one array with an axis of rows, or several matrices, but one has shape ", shape));
    }
    if (column.window && column.window->length && column.parts.size() > 1)
      throw ValueError("a column with a window of several rows must be one array");
    const std::int64_t samples = column.window ? std::ssize(feed_.starts) : shape[0];
    if (rows_ >= 0 && samples != rows_)
      throw ValueError(text("the arrays differ in length: one has ", rows_, " rows and another ", samples,
                            ". Give each one row per sample."));
    rows_ = samples;
    const Strides strides = byte_strides_of(part);
    HostView row{
        nullptr, {part.spec.dtype, without_axis(shape, 0)}, without_axis(strides, 0), part.byte_swapped};
    const std::int64_t skipped =
        column.window ? widen_to_window(row, *column.window, shape[0], strides[0]) : 0;
    sources_.push_back({static_cast<const std::byte*>(part.data) + skipped, strides[0], row.spec.size(),
                        static_cast<std::int64_t>(size_of(part.spec.dtype)), HostReader(row, column.dtype),
                        row_specs_.size(), width, column.window.has_value()});
    row_shape = row.spec.shape;
    width += row.spec.size();
  }
  row_specs_.push_back({column.dtype, column.parts.size() > 1 ? Shape{width} : row_shape});
  row_bytes_.push_back(static_cast<std::int64_t>(row_specs_.back().bytes()));
}

std::int64_t BatchReader::widen_to_window(HostView& row, const Window& window, std::int64_t rows,
                                          std::int64_t row_stride) const {
  const std::int64_t length = window.length.value_or(1);
  if (window.offset < 0 || length < 1 || window.step < 1)
    throw ValueError("a window needs an offset of at least 0, and a length and a step of at least 1");
  const std::int64_t reach = window.offset + (length - 1) * window.step;
  for (const std::int64_t start : {extreme_starts_.min, extreme_starts_.max}) {
    if (!feed_.starts.empty() && (start < 0 || start >= rows - reach))
      throw OutOfRangeError(
          text("the window that starts at row ", start, " does not fit a series of ", rows, " rows"));
  }
  if (window.length) {
    row.spec.shape = with_new_axis(row.spec.shape, 0, length);
    row.byte_strides = with_new_axis(row.byte_strides, 0, window.step * row_stride);
  }
  return window.offset * row_stride;
}

std::int64_t BatchReader::batches() const { return ceil_div(rows_, batch_size_); }

compiler::Share BatchReader::share_of(std::int64_t batch) const {
  return {std::min(batch_size_, rows_ - batch * batch_size_), part_, parts_};
}

std::vector<ArraySpec> BatchReader::specs_of(std::int64_t batch) const {
  std::vector<ArraySpec> specs = row_specs_;
  for (ArraySpec& spec : specs) spec.shape = with_new_axis(spec.shape, 0, rows_in(batch));
  return specs;
}

void BatchReader::seek(std::uint64_t epoch, std::int64_t batch) {
  const std::int64_t first = batch * batch_size_;
  const compiler::Share share = share_of(batch);
  chosen_.resize(share.count());
  switch (feed_.shuffle) {
    case Shuffle::None: seek_in_order(first + share.first(), share.count()); break;
    case Shuffle::Rows: Permutation(rows_, feed_.seed, epoch).fill(first + share.first(), chosen_); break;
    case Shuffle::Batches: {
      const std::int64_t full = rows_ / batch_size_;
      std::int64_t other = batch;
      if (batch < full) Permutation(full, feed_.seed, epoch).fill(batch, {&other, 1});
      seek_in_order(other * batch_size_ + share.first(), share.count());
      break;
    }
    case Shuffle::WithinBatches:
      Permutation(share.rows, feed_.seed ^ mix_bits(batch), epoch).fill(share.first(), chosen_);
      for (std::int64_t& row : chosen_) row += first;
      break;
  }
}

void BatchReader::seek_in_order(std::int64_t first_row, std::int64_t rows) {
  chosen_.resize(rows);
  std::iota(chosen_.begin(), chosen_.end(), first_row);
}

void BatchReader::read(std::span<void* const> destinations, int part, int parts) const {
  for (const Source& source : sources_)
    read_source(source, static_cast<std::byte*>(destinations[source.column]), part, parts);
}

void BatchReader::prefetch() const {
  constexpr std::int64_t kMostBytes = 8192;
  for (const Source& source : sources_) {
    const std::int64_t bytes = source.row_elements * source.element_bytes;
    if (std::max(bytes, kCacheLine) * std::ssize(chosen_) > kMostBytes) continue;
    for (const std::int64_t row : chosen_)
      source.reader.prefetch(start_of(source, row), 0, source.row_elements);
  }
}

const std::byte* BatchReader::start_of(const Source& source, std::int64_t sample) const {
  return source.data + (source.is_series ? feed_.starts[sample] : sample) * source.row_stride;
}

void BatchReader::read_source(const Source& source, std::byte* destination, int part, int parts) const {
  // Shared out as the first product will be, so that each thread finds its input in its own cache:
  // a few long rows by their elements, many rows by rows, and a small batch not at all.
  Range rows{0, std::ssize(chosen_)};
  Range elements{0, source.row_elements};
  if (rows.last * elements.last < 2048) {
    if (part > 0) return;
  } else if (elements.last >= 8 * rows.last) {
    elements = range_of(elements.last, part, parts);
  } else {
    rows = range_of(rows.last, part, parts);
  }

  // Shuffled rows come from far apart in memory, so several are kept on their way at once.
  const std::int64_t count = elements.last - elements.first;
  const std::int64_t fetched_count = std::min(count, 4096 / source.element_bytes);
  const std::int64_t ahead = 1 + 4096 / std::max(fetched_count * source.element_bytes, kCacheLine);
  const std::int64_t row_bytes = row_bytes_[source.column];
  destination += (source.first_element + elements.first) *
                 static_cast<std::int64_t>(size_of(row_specs_[source.column].dtype));
  for (std::int64_t row = rows.first, fetched = rows.first; row < rows.last; ++row) {
    for (; fetched < std::min(rows.last, row + ahead); ++fetched)
      source.reader.prefetch(start_of(source, chosen_[fetched]), elements.first, fetched_count);
    source.reader.read(start_of(source, chosen_[row]), elements.first, count, destination + row * row_bytes);
  }
}

}  // namespace stoker::runtime

stoker::DeviceCopies stoker::make_device_copies() { return std::make_shared<detail::DeviceCopies>(); }
