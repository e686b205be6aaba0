// A data set in host memory, to be read a batch at a time.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "stoker/host_view.h"

namespace stoker {

/// The rows of a series that make one sample: `length` of them, `step` apart, from `offset` rows after the
/// sample's start. With no length it is one row, and the sample has no axis of time.
struct Window {
  std::int64_t offset = 0;
  std::optional<std::int64_t> length;
  std::int64_t step = 1;
};

namespace detail {
struct DeviceCopies;
}

/// Lets several feeds have one copy of a column on each GPU, which lasts as long as this does.
using DeviceCopies = std::shared_ptr<detail::DeviceCopies>;
DeviceCopies make_device_copies();

/// One input of the step. Its first axis counts rows. It is converted as it is read, never copied whole.
struct Column {
  /// One array, or several matrices side by side, as the fields of a data frame are.
  std::vector<HostView> parts;
  DType dtype = DType::Float32;
  /// Makes it a series of any length, in one part. Without one, it has a row for each sample.
  std::optional<Window> window;
  /// Columns that have the same one must have the same parts and dtype.
  DeviceCopies copies;
};

/// Batches puts the full batches in a random order, and leaves their rows as they are.
enum class Shuffle : std::uint8_t { None, Rows, WithinBatches, Batches };

/// The arrays that it views must outlive the loop that reads them, and not change: a GPU may keep a copy.
struct Feed {
  std::vector<Column> columns;
  std::int64_t batch_size = 32;
  Shuffle shuffle = Shuffle::None;
  /// With the epoch's number, decides the order of the rows.
  std::uint64_t seed = 0;
  /// What messages call the first row, for a feed that is the tail of a larger data set.
  std::int64_t first_row = 0;
  /// For columns with windows: the row at which each sample starts.
  std::span<const std::int64_t> starts;
};

}  // namespace stoker
