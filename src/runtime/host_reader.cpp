#include "runtime/host_reader.h"

#include <algorithm>
#include <array>

#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::runtime {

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
}

void HostReader::read(const void* base, std::int64_t first, std::int64_t count, void* to) const {
  auto* out = static_cast<std::byte*>(to);
  while (count > 0) {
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
