// A data set in host memory, to be read a batch at a time.
#pragma once

#include "stoker/host_view.h"

namespace stoker {

/// One input of the step. Its first axis counts rows. It is converted as it is read, never copied whole.
struct Column {
  /// One array, or several matrices side by side, as the fields of a data frame are.
  std::vector<HostView> parts;
  DType dtype = DType::Float32;
};

enum class Shuffle : std::uint8_t { None, Rows, WithinBatches };

/// The arrays that it views must outlive the loop that reads them, and not change: a GPU may keep a copy.
struct Feed {
  std::vector<Column> columns;
  std::int64_t batch_size = 32;
  Shuffle shuffle = Shuffle::None;
  /// With the epoch's number, decides the order of the rows.
  std::uint64_t seed = 0;
  /// What messages call the first row, for a feed that is the tail of a larger data set.
  std::int64_t first_row = 0;
};

}  // namespace stoker
