#include "runtime/host_reader.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::runtime {
namespace {

/// Goes down the columns, in bands of rows that stay in the cache.
template <class From, class To>
void convert_by_columns(std::byte* to, const std::byte* from, std::int64_t rows, std::int64_t columns,
                        const Strides& byte_strides) {
  constexpr std::int64_t kBand = 64;
  constexpr auto kOut = static_cast<std::int64_t>(sizeof(To));
  const std::int64_t down = byte_strides[0], across = byte_strides[1];
  for (std::int64_t band = 0; band < rows; band += kBand) {
    const std::int64_t end = std::min(rows, band + kBand);
    for (std::int64_t column = 0; column < columns; ++column) {
#pragma GCC unroll 4
      for (std::int64_t row = band; row < end; ++row) {
        From element;
        std::memcpy(&element, from + row * down + column * across, sizeof(From));
        const auto converted = static_cast<To>(element);
        std::memcpy(to + (row * columns + column) * kOut, &converted, kOut);
      }
    }
  }
}

void prefetch_bytes(const std::byte* start, std::int64_t bytes) {
  for (std::int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at);
  __builtin_prefetch(start + std::max<std::int64_t>(bytes - 1, 0));
}

}  // namespace

Strides byte_strides_of(const HostView& view) {
  if (view.byte_strides.size() == view.spec.shape.size()) return view.byte_strides;
  if (!view.byte_strides.empty()) {
    throw ValueError(text("a view of shape ", view.spec.shape, " needs a stride per axis or none, but has ",
                          view.byte_strides));
  }
  Strides strides = row_major_strides(view.spec.shape);
  for (std::int64_t& stride : strides) stride *= static_cast<std::int64_t>(size_of(view.spec.dtype));
  return strides;
}

HostReader::HostReader(const HostView& layout, DType to)
    : shape_(layout.spec.shape),
      byte_strides_(byte_strides_of(layout)),
      convert_(converter(layout.spec.dtype, to)),
      from_bytes_(static_cast<std::int64_t>(size_of(layout.spec.dtype))),
      to_bytes_(static_cast<std::int64_t>(size_of(to))),
      swapped_bytes_(layout.byte_swapped ? from_bytes_ / (is_complex(layout.spec.dtype) ? 2 : 1) : 0) {
  merge_axes(shape_, byte_strides_);
  constexpr std::int64_t kShortRow = 8;
  if (swapped_bytes_ > 0 || shape_.size() != 2 || (!is_column_major() && shape_[1] > kShortRow)) return;
  const DType from = layout.spec.dtype;
  if (from == to && to_bytes_ == 4) convert_rows_ = convert_by_columns<std::uint32_t, std::uint32_t>;
  if (from == to && to_bytes_ == 8) convert_rows_ = convert_by_columns<std::uint64_t, std::uint64_t>;
  if (from == DType::Float64 && to == DType::Float32) convert_rows_ = convert_by_columns<double, float>;
}

void HostReader::prefetch(const void* base, std::int64_t first, std::int64_t count) const {
  const auto* start = static_cast<const std::byte*>(base);
  if (is_dense()) return prefetch_bytes(start + first * from_bytes_, count * from_bytes_);
  if (!is_column_major() || count == 0) return;
  const std::int64_t columns = shape_[1];
  const std::int64_t skipped = first / columns * from_bytes_, bytes = ceil_div(count, columns) * from_bytes_;
  for (std::int64_t column = 0; column < std::min(columns, count); ++column)
    prefetch_bytes(start + skipped + column * byte_strides_[1], bytes);
}

void HostReader::read(const void* base, std::int64_t first, std::int64_t count, void* to) const {
  auto* out = static_cast<std::byte*>(to);
  while (count > 0) {
    constexpr std::int64_t kFewestRows = 4;
    if (convert_rows_ != nullptr && count >= kFewestRows * shape_[1] && first % shape_[1] == 0) {
      const std::int64_t columns = shape_[1], rows = count / columns;
      convert_rows_(out, static_cast<const std::byte*>(base) + first / columns * byte_strides_[0], rows,
                    columns, byte_strides_);
      out += rows * columns * to_bytes_;
      first += rows * columns;
      count -= rows * columns;
      continue;
    }
    std::int64_t rest = first;
    std::int64_t offset = 0;
    std::int64_t run = count;
    for (std::size_t axis = shape_.size() - 1; axis > 0; --axis) {
      const std::int64_t index = rest % shape_[axis];
      if (axis == shape_.size() - 1) run = std::min(count, shape_[axis] - index);
      offset += index * byte_strides_[axis];
      rest /= shape_[axis];
    }
    read_run(static_cast<const std::byte*>(base) + offset + rest * byte_strides_[0], run, out);
    out += run * to_bytes_;
    first += run;
    count -= run;
  }
}

void HostReader::read_run(const std::byte* from, std::int64_t count, std::byte* to) const {
  const std::int64_t stride = byte_strides_.back();
  if (swapped_bytes_ == 0) {
    convert_(to, from, stride, count);
    return;
  }
  constexpr std::int64_t kBlock = 64;
  std::array<std::byte, kBlock * 16> native{};
  for (std::int64_t done = 0; done < count; done += kBlock) {
    const std::int64_t block = std::min(kBlock, count - done);
    for (std::int64_t i = 0; i < block; ++i) {
      for (std::int64_t word = 0; word < from_bytes_; word += swapped_bytes_) {
        const std::byte* source = from + (done + i) * stride + word;
        std::reverse_copy(source, source + swapped_bytes_, native.data() + i * from_bytes_ + word);
      }
    }
    convert_(to + done * to_bytes_, native.data(), from_bytes_, block);
  }
}

}  // namespace stoker::runtime
