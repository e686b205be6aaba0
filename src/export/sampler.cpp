#include "export/sampler.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "graph/text.h"

namespace stoker::serve {
namespace {

/// Where to look first for sizes that the function takes: small ones with many divisors.
constexpr std::array<std::int64_t, 16> kFirstSizes = {24,  32,  12, 64, 128, 224, 256,  512,
                                                      420, 100, 8,  4,  2,   1,   1024, 16000};
constexpr std::array<std::int64_t, 4> kFirstBatches = {6, 32, 1, 240};
constexpr std::int64_t kLargestStep = 256;
constexpr std::size_t kMostRanges = 6;

}  // namespace

Sampler::Sampler(const ArrayFunction& function, const Signature& signature, TensorTable& tensors)
    : function_(function),
      is_about_sizes_(signature.is_about_sizes),
      tensors_(tensors),
      inputs_(signature.inputs) {
  tie_axes();
  find_base();
  for (std::size_t axis = first_length_; axis < base_.size(); ++axis) untie(axis);
  name_axes();
  for (std::size_t axis = 0; axis < base_.size(); ++axis) find_step(axis);
}

const Sample* Sampler::sample_at(const Shape& sizes) {
  ir::Specs specs;
  for (const Port& port : inputs_) {
    Shape& shape = specs.emplace_back(ArraySpec{port.dtype, port.shape}).shape;
    for (std::size_t i = 0; i < shape.size(); ++i)
      shape[i] = port.axes[i] == kFixed ? shape[i] : sizes[port.axes[i]];
  }
  const auto [entry, is_new] = samples_.try_emplace(text(specs));
  try {
    if (is_new) entry->second = take_sample(function_, specs, tensors_);
  } catch (const std::exception& fault) {
    if (!is_about_sizes_(fault)) throw;
    if (!first_fault_) first_fault_ = std::current_exception();
  }
  return entry->second ? &*entry->second : nullptr;
}

const Sample* Sampler::sample_with(std::size_t axis, std::int64_t size) {
  Shape sizes = base_;
  sizes[axis] = size;
  return size > 0 ? sample_at(sizes) : nullptr;
}

bool are_alike(const Sample* a, const Sample* b) {
  return a == nullptr || b == nullptr ? a == b : a->skeleton == b->skeleton;
}

/// At first all batch axes are one, and all the others another.
void Sampler::tie_axes() {
  const auto has_free = [&](bool batch) {
    return std::ranges::any_of(inputs_, [&](const Port& port) {
      const auto others = port.shape.begin() + (port.shape.empty() ? 0 : 1);
      return (batch ? std::count(port.shape.begin(), others, kFreeExtent)
                    : std::count(others, port.shape.end(), kFreeExtent)) > 0;
    });
  };
  first_length_ = has_free(true) ? 1 : 0;
  base_.resize(first_length_ + (has_free(false) ? 1 : 0));
  for (Port& port : inputs_) {
    port.axes.clear();
    for (const std::int64_t extent : port.shape)
      port.axes.push_back(extent != kFreeExtent ? kFixed
                          : port.axes.empty()   ? 0
                                                : static_cast<int>(first_length_));
  }
}

void Sampler::find_base() {
  for (const std::int64_t batch : kFirstBatches) {
    for (const std::int64_t size : kFirstSizes) {
      std::ranges::fill(base_, size);
      std::fill_n(base_.begin(), first_length_, batch);
      if (sample_at(base_) == nullptr) continue;
      samples_.clear();  // the first trace may have built something, or filled a cache
      if (sample_at(base_) != nullptr) return;
    }
  }
  std::rethrow_exception(first_fault_);
}

/// Splits off every set of an axis' places that may have a size of its own, as a mask and its tokens may
/// not.
void Sampler::untie(std::size_t axis) {
  constexpr std::size_t kMostPlaces = 10;
  std::vector<int*> places;
  for (Port& port : inputs_)
    for (int& place : port.axes)
      if (std::cmp_equal(place, axis)) places.push_back(&place);
  if (base_.size() == kMostFreeAxes || places.size() < 2) return;
  // The first place stays. Among very many, the sets are tried of the next few.
  std::vector<unsigned> sets((1U << (std::min(places.size(), kMostPlaces) - 1)) - 1);
  std::iota(sets.begin(), sets.end(), 1U);
  std::ranges::sort(sets, {}, [](unsigned set) { return std::pair(std::popcount(set), set); });
  const std::size_t added = base_.size();
  base_.push_back(base_[axis]);
  for (const unsigned set : sets) {
    for (std::size_t i = 1; i < std::min(places.size(), kMostPlaces); ++i)
      *places[i] = static_cast<int>(((set >> (i - 1)) & 1U) != 0 ? added : axis);
    if (sample_with(added, 2 * base_[axis]) != nullptr ||
        sample_with(added, std::max<std::int64_t>(base_[axis] / 2, 3)) != nullptr)
      return untie(axis);
  }
  for (int* place : places) *place = static_cast<int>(axis);
  base_.pop_back();
}

void Sampler::name_axes() {
  axes_.resize(base_.size());
  places_.resize(base_.size());
  for (const Port& port : std::views::reverse(inputs_)) {
    for (std::size_t i = port.axes.size(); i-- > 0;) {
      if (port.axes[i] == kFixed) continue;
      axes_[port.axes[i]].name = i == 0 ? "batch" : text(port.name, "_", i);
      places_[port.axes[i]] =
          text("axis ", i, i == 0 ? " (the batch)" : "", " of the input '", port.name, "'");
    }
  }
}

void Sampler::refuse(std::size_t axis, const std::string& reason) const {
  throw ValueError(
      text("export cannot keep ", places_[axis], " free: ", reason,
           ". Give that axis a size, with input_signature=[keras.InputSpec(shape=..., dtype=...)], "
           "or compute what depends on it with keras.ops."));
}

void Sampler::find_step(std::size_t axis) {
  const std::int64_t base = base_[axis];
  for (std::int64_t step = 1; step <= std::min(kLargestStep, 2 * base); ++step) {
    for (const std::int64_t stride : {step, -step}) {
      if (sample_with(axis, base + stride) == nullptr || sample_with(axis, base + 2 * stride) == nullptr)
        continue;
      axes_[axis].step = step;
      axes_[axis].remainder = base % step;
      return;
    }
  }
  refuse(axis, text("the model takes a size of ", base, " there, and none near it"));
}

std::int64_t Sampler::size_at(std::size_t axis, std::int64_t count) const {
  const auto& [name, step, remainder] = axes_[axis];
  return (count - (remainder > 0 ? 1 : 0)) * step + remainder;
}

std::int64_t Sampler::count_at(std::size_t axis, std::int64_t size) const {
  return (size - size_at(axis, 1)) / axes_[axis].step + 1;
}

std::vector<SizeRange> Sampler::find_ranges(std::size_t axis) {
  const auto at = [&](std::int64_t count) { return sample_with(axis, size_at(axis, count)); };
  const std::int64_t base = count_at(axis, base_[axis]);
  std::vector<std::int64_t> ladder{kLadder.begin(), kLadder.end()};
  ladder.insert(std::ranges::lower_bound(ladder, base), base);
  std::vector<SizeRange> ranges;
  std::int64_t first = 1;
  std::int64_t last = 1;  // both have the same skeleton
  for (const std::int64_t rung : ladder) {
    while (!are_alike(at(first), at(rung)) && (at(first) != nullptr || first <= base)) {
      for (std::int64_t other = rung; other > last + 1;) {
        const std::int64_t middle = std::min(2 * last, std::midpoint(last, other));
        (are_alike(at(first), at(middle)) ? last : other) = middle;
      }
      if (at(first) != nullptr) ranges.push_back({size_at(axis, first), size_at(axis, last)});
      if (ranges.size() == kMostRanges) refuse(axis, changes_between(*at(first), at(last + 1)));
      first = ++last;
    }
    if (at(first) == nullptr && first > base) break;
    last = std::max(last, rung);
  }
  if (at(first) != nullptr) ranges.push_back({size_at(axis, first), kNoLimit});
  std::ranges::sort(ranges, {},
                    [](const SizeRange& range) { return std::pair(range.least - range.most, range.least); });
  return ranges;
}

std::string changes_between(const Sample& sample, const Sample* other) {
  std::int64_t left = other == nullptr ? 0
                                       : std::ranges::mismatch(sample.skeleton, other->skeleton).in1 -
                                             sample.skeleton.begin();
  std::string layer;
  for_each_node(sample.variant.graph, [&](const ir::Node& node) {
    if (left-- >= 0) layer = layer_text(node);
  });
  return text(layer,
              " does something else for each size, as a Python loop or a NumPy array of that size does");
}

}  // namespace stoker::serve
