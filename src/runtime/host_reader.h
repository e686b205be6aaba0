// Reads an array in any host layout into dense memory of a chosen dtype.
#pragma once

#include "graph/convert.h"
#include "stoker/host_view.h"

namespace stoker::runtime {

inline constexpr std::int64_t kCacheLine = 64;

class HostReader {
 public:
  HostReader(const HostView& layout, DType to);

  /// Converts `count` elements from row-major position `first` of an array that starts at `base`.
  void read(const void* base, std::int64_t first, std::int64_t count, void* to) const;

  /// Whether the elements follow each other in memory without gaps.
  bool is_dense() const { return shape_.size() == 1 && (shape_[0] == 1 || byte_strides_[0] == from_bytes_); }

  /// Whether it is a matrix whose columns are each dense, as a window over a data frame is.
  bool is_column_major() const { return shape_.size() == 2 && byte_strides_[0] == from_bytes_; }

  /// Asks the processor for those elements, if they lie in one of those two ways.
  void prefetch(const void* base, std::int64_t first, std::int64_t count) const;

 private:
  /// Converts `rows` whole rows of a matrix.
  using RowsConverter = void (*)(std::byte* to, const std::byte* from, std::int64_t rows,
                                 std::int64_t columns, const Strides& byte_strides);

  void read_run(const std::byte* from, std::int64_t count, std::byte* to) const;

  Shape shape_;
  Strides byte_strides_;
  Converter convert_;
  RowsConverter convert_rows_ = nullptr;  // where a call for each row would cost more than its elements
  std::int64_t from_bytes_;
  std::int64_t to_bytes_;
  std::int64_t swapped_bytes_;  // the width of the words to reverse, or 0
};

/// The view's strides, also where it leaves them out.
Strides byte_strides_of(const HostView& view);

}  // namespace stoker::runtime
