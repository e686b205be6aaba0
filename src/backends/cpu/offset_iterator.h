#pragma once

#include <array>

#include "compile/plan.h"

namespace stoker::cpu {

/// Gives the offsets of strided positions in row-major order, dividing only to find the first.
class OffsetIterator {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only as many places as there are axes
  OffsetIterator(const compiler::StridedAxes& axes, std::int64_t first)
      : shape_(axes.shape.data()),
        strides_(axes.strides.data()),
        last_(static_cast<int>(axes.shape.size()) - 1) {
    for (int axis = last_; axis >= 0; --axis) {
      places_[axis] = axis == 0 || first == 0 ? first : first % shape_[axis];
      first = axis == 0 || first == 0 ? 0 : first / shape_[axis];
      offset_ += places_[axis] * strides_[axis];
    }
  }

  std::int64_t next() {
    const std::int64_t offset = offset_;
    int axis = last_;
    for (; axis > 0 && places_[axis] + 1 == shape_[axis]; --axis) {
      offset_ -= places_[axis] * strides_[axis];
      places_[axis] = 0;
    }
    ++places_[axis];
    offset_ += strides_[axis];
    return offset;
  }

 private:
  const std::int64_t* shape_;
  const std::int64_t* strides_;
  int last_;
  std::int64_t offset_ = 0;
  std::array<std::int64_t, 64> places_;  // merged axes have extents of 2 or more, so there are fewer
};

}  // namespace stoker::cpu
