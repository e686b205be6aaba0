// cuDNN's graph API: operations on tensors of four axes, which it matches to one of its fused kernels.
#pragma once

#include <map>
#include <ranges>

#include "backends/cuda/libraries.h"

namespace stoker::cuda {

class DnnGraph {
 public:
  using Extents = std::array<std::int64_t, 4>;

  struct Tensor {
    Extents shape, strides;
    Handle handle = nullptr;
  };

  explicit DnnGraph(Library<CudnnApi>& dnn) : dnn_(dnn), api_(*dnn.api) {}

  /// The call's array number `place`. Dense, unless it is given strides.
  Tensor array(int place, int type, const Extents& shape, const std::optional<Extents>& strides = {});
  Tensor number(float value);

  // A result is never stored, unless it is given as an array.
  Tensor matmul(const Tensor& a, const Tensor& b, const std::optional<Tensor>& result = {});
  Tensor pointwise(int mode, const std::vector<Tensor>& operands, const std::optional<Tensor>& result = {});
  Tensor reduce_rows(int mode, const Tensor& x);
  Tensor transposed(const Tensor& x, int type);
  /// Whether a position's row is at least its column.
  Tensor lower_triangle(const Tensor& x);
  /// One that exists only inside the kernel.
  Tensor inner(int type, const Extents& shape, const std::optional<Extents>& strides = {});

  /// Compiles the first deterministic kernel that cuDNN suggests within that much scratch memory, if any.
  bool compile(std::int64_t most_scratch);
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  void queue(std::span<const ir::Place> arrays, ir::Place scratch);

 private:
  /// It borrows its value, or its list of them.
  struct Setting {
    int attribute, type;
    std::int64_t count = 1;
    const void* values;

    Setting(int attribute, int type, const auto& value)
        : attribute(attribute), type(type), values(static_cast<const void*>(&value)) {}
    Setting(int attribute, int type, const std::ranges::contiguous_range auto& list)
        : attribute(attribute),
          type(type),
          count(std::ssize(list)),
          values(static_cast<const void*>(list.data())) {}
  };

  Descriptor create(int kind) const;
  /// Null if cuDNN does not accept it.
  Descriptor try_make(int kind, const std::vector<Setting>& settings) const;
  /// It lives as long as the graph.
  Handle make(int kind, const std::vector<Setting>& settings);
  Tensor tensor(std::int64_t id, int type, const Extents& shape, const std::optional<Extents>& strides,
                int flag);
  Tensor pointwise(int mode, int type, const std::vector<Tensor>& operands, const Tensor& result,
                   std::int64_t axis);
  /// Returns how many it got.
  std::int64_t get(Handle from, int attribute, int type, std::int64_t most, void* values) const;
  bool is_deterministic(Handle configuration) const;

  Library<CudnnApi>& dnn_;
  const CudnnApi& api_;
  std::vector<Descriptor> descriptors_;
  std::vector<Handle> operations_;
  std::int64_t next_id_ = 100;  // those of arrays are their places
  std::map<std::int64_t, float> numbers_;
  Handle plan_ = nullptr;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace stoker::cuda
