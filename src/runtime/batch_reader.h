// Picks the rows of each batch of a feed, and copies them out.
#pragma once

#include <algorithm>
#include <map>
#include <span>

#include "compile/split.h"
#include "runtime/host_reader.h"
#include "stoker/feed.h"

namespace stoker::runtime {
class Buffer;
}

struct stoker::detail::DeviceCopies {
  std::map<std::string, std::shared_ptr<runtime::Buffer>> by_device;
};

namespace stoker::runtime {

class BatchReader {
 public:
  /// Throws if the feed is empty or its columns disagree. It reads one of `parts` shares of each batch.
  explicit BatchReader(const Feed& feed, int part = 0, int parts = 1);

  const Feed& feed() const { return feed_; }
  std::int64_t row_count() const { return rows_; }

  std::int64_t batches() const;
  std::int64_t batch_size() const { return batch_size_; }
  compiler::Share share_of(std::int64_t batch) const;
  std::int64_t rows_in(std::int64_t batch) const { return share_of(batch).count(); }
  std::vector<ArraySpec> specs_of(std::int64_t batch) const;

  /// Chooses what `read` copies.
  void seek(std::uint64_t epoch, std::int64_t batch);
  void seek_in_order(std::int64_t first_row, std::int64_t rows);
  std::span<const std::int64_t> rows() const { return chosen_; }

  /// Does one of `parts` shares of the copying, into a dense array per column.
  void read(std::span<void* const> destinations, int part, int parts) const;
  /// Asks the processor for the chosen rows, if they are few enough to arrive while it does other work.
  void prefetch() const;

 private:
  struct Source {
    const std::byte* data;
    std::int64_t row_stride;  // bytes
    std::int64_t row_elements;
    std::int64_t element_bytes;
    HostReader reader;  // of one row
    std::size_t column;
    std::int64_t first_element;  // within the column's row
    bool is_series;
  };

  void add_column(const Column& column);
  /// Turns the view of a row into that of a window, and returns the bytes from a start to that window.
  std::int64_t widen_to_window(HostView& row, const Window& window, std::int64_t rows,
                               std::int64_t row_stride) const;
  const std::byte* start_of(const Source& source, std::int64_t sample) const;
  void read_source(const Source& source, std::byte* destination, int part, int parts) const;

  Feed feed_;
  std::ranges::minmax_result<std::int64_t> extreme_starts_{};
  std::int64_t rows_ = -1;
  std::int64_t batch_size_;
  int part_, parts_;
  std::vector<ArraySpec> row_specs_;
  std::vector<std::int64_t> row_bytes_;
  std::vector<Source> sources_;
  std::vector<std::int64_t> chosen_;
};

}  // namespace stoker::runtime
