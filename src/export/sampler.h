// Traces a function at any sizes, and finds out which of its free axes are one, and which sizes they take.
#pragma once

#include "export/generalize.h"

namespace stoker::serve {

/// The sizes that every axis is tried at, in its steps.
inline constexpr std::array<std::int64_t, 12> kLadder = {1, 2, 3, 4, 7, 16, 33, 128, 521, 2048, 9973, 70002};

class Sampler {
 public:
  Sampler(const ArrayFunction& function, const Signature& signature, TensorTable& tensors);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<FreeAxis>& axes() const { return axes_; }
  /// Sizes that the function takes.
  const Shape& base() const { return base_; }
  /// The first axis that is not the batch.
  std::size_t first_length() const { return first_length_; }

  /// Null if the function does not take these sizes.
  const Sample* sample_at(const Shape& sizes);
  /// The stretches of sizes with one skeleton. The widest comes first.
  std::vector<SizeRange> find_ranges(std::size_t axis);

  /// Sizes are counted in steps, from 1.
  std::int64_t size_at(std::size_t axis, std::int64_t count) const;
  std::int64_t count_at(std::size_t axis, std::int64_t size) const;

  [[noreturn]] void refuse(std::size_t axis, const std::string& reason) const;

 private:
  const Sample* sample_with(std::size_t axis, std::int64_t size);
  void tie_axes();
  void find_base();
  void untie(std::size_t axis);
  void name_axes();
  void find_step(std::size_t axis);

  const ArrayFunction& function_;
  const std::function<bool(const std::exception&)>& is_about_sizes_;
  TensorTable& tensors_;
  std::vector<Port> inputs_;
  std::vector<FreeAxis> axes_;
  std::size_t first_length_ = 0;
  Shape base_;
  std::vector<std::string> places_;  // of each axis, for messages
  std::map<std::string, std::optional<Sample>> samples_;
  std::exception_ptr first_fault_;
};

/// Whether they have one skeleton, or are both null.
bool are_alike(const Sample* a, const Sample* b);
/// Names the layer at which they begin to differ.
std::string changes_between(const Sample& sample, const Sample* other);

}  // namespace stoker::serve
