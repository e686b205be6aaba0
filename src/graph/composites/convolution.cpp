#include "graph/composites/convolution.h"

#include <algorithm>

#include "graph/composite.h"
#include "graph/convert.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

constexpr Key<Shape> kStrides{"strides"}, kDilations{"dilations"}, kOutputSize{"output_size"};
constexpr Key<std::int64_t> kGroups{"groups"};

Shape space_of(const Shape& image) { return {image.begin() + 1, image.end() - 1}; }
Shape taps_of(const Shape& kernel) { return {kernel.begin(), kernel.end() - 2}; }

/// The first of each list, then the second of each, and so on.
template <class T>
std::vector<T> interleaved(std::initializer_list<std::vector<T>> lists) {
  std::vector<T> all;
  for (std::size_t i = 0; i < lists.begin()->size(); ++i) {
    for (const auto& list : lists) all.push_back(list[i]);
  }
  return all;
}

template <class T>
std::vector<T> between(T first, const std::vector<T>& middle, const std::vector<T>& last) {
  return joined(joined({first}, middle), last);
}

/// The shapes of one convolution, whichever of its three arrays is being computed.
class Convolution {
 public:
  Convolution(ConvAttributes attributes, Shape input, Shape kernel, Shape output)
      : window_axes_(std::move(attributes.window_axes)),
        groups_(attributes.groups),
        input_(std::move(input)),
        kernel_(std::move(kernel)),
        output_(std::move(output)),
        rank_(static_cast<int>(window_axes_.size())),
        channels_(input_.back() / groups_),
        filters_(output_.back() / groups_),
        ones_(rank_, 1) {}

  Value output(Value x, Value kernel) const {
    if (is_depthwise()) {
      const Value weights =
          reshape(widened(kernel), between<std::int64_t>(1, interleaved({ones_, taps()}), {groups_}));
      return reshape(fold({windows(widened(x)), weights}, tap_axes(), Combine::Sum), output_);
    }
    const Value rows = grouped_windows(x, joined(place_axes(), patch_axes()));
    return ungrouped(wide_matmul(rows, grouped(kernel), rank_ + 1), output_);
  }

  Value kernel_gradient(Value x, Value g) const {
    if (is_depthwise()) {
      // A row at a time, while it is in cache for all the taps.
      const Value weights =
          reshape(widened(g), between(output_[0], interleaved({positions(), ones_}), {groups_}));
      const Value by_row = fold({windows(widened(x)), weights}, {2 * rank_ - 1}, Combine::Sum);
      const Axes order = joined(place_axes(), joined(tap_axes(), {2 * rank_ + 1}));
      return reshape(reduce(transpose(by_row, order), every_nth_axis(0, 1, rank_ + 1), Combine::Sum),
                     kernel_);
    }
    const Value rows = grouped_windows(x, joined(patch_axes(), place_axes()));
    return ungrouped(wide_matmul(rows, grouped(g), rank_ + 1), kernel_);
  }

  Value input_gradient(Value g, Value kernel) const {
    constexpr std::int64_t kVectorOfColumns = 16;
    bool overlaps = false;
    std::int64_t columns = channels_;
    for (int i = 0; i < rank_; ++i) {
      overlaps |= window_axes_[i].span(1, kernel_[i]) > window_axes_[i].stride;
      columns *= window_axes_[i].stride;
    }
    if (is_depthwise()) return gather_phases(widened(g), widened(kernel));
    return overlaps && columns >= kVectorOfColumns ? gather_phases(g, kernel) : spread_patches(g, kernel);
  }

 private:
  bool is_depthwise() const { return groups_ > 1 && channels_ == 1 && filters_ == 1; }
  Shape positions() const { return space_of(output_); }
  Shape taps() const { return taps_of(kernel_); }
  Value windows(Value x) const { return windows_of(x, positions(), taps(), window_axes_); }

  // Axes of [batch, position, tap, ..., group, channel].
  Axes tap_axes() const { return every_nth_axis(2, 2, rank_); }
  Axes place_axes() const { return joined({0}, every_nth_axis(1, 2, rank_)); }
  Axes patch_axes() const { return joined(tap_axes(), {2 * rank_ + 2}); }

  Value grouped_windows(Value x, const Axes& order) const {
    const Shape shape = between(input_[0], interleaved({positions(), taps()}), {groups_, channels_});
    return transpose(reshape(windows(x), shape), joined({2 * rank_ + 1}, order));
  }

  /// [..., filters] as a matrix for each group.
  Value grouped(Value x) const {
    return transpose(reshape(x, {x.size() / (groups_ * filters_), groups_, filters_}), {1, 0, 2});
  }

  static Value ungrouped(Value x, const Shape& shape) { return reshape(transpose(x, {1, 0, 2}), shape); }

  /// Computes each window's share of the gradient, and adds the shares up.
  Value spread_patches(Value g, Value kernel) const {
    const Value patches =
        reshape(wide_matmul(grouped(g), transpose_matrices(grouped(kernel))),
                joined({groups_}, between(input_[0], positions(), joined(taps(), {channels_}))));
    const Axes pairs = interleaved({every_nth_axis(2, 1, rank_), every_nth_axis(2 + rank_, 1, rank_)});
    const Value by_window = reshape(transpose(patches, between(1, pairs, {0, 2 * rank_ + 2})),
                                    between(input_[0], interleaved({positions(), taps()}), {input_.back()}));
    return overlap_add(by_window, input_, window_axes_);
  }

  /// Inputs a stride apart meet the same taps. So the gradient of each such phase is a convolution of
  /// stride 1 with those taps reversed, and all the phases are computed side by side.
  Value gather_phases(Value g, Value kernel) const {
    WindowAxes back;
    Shape phases, phase_taps, places;
    Shape spread = kernel_;
    Shape steps(kernel_.size(), 1);
    Shape covered = input_;
    Shape before(input_.size(), 0);
    for (int i = 0; i < rank_; ++i) {
      const auto [stride, dilation, padding] = window_axes_[i];
      steps[i] = stride > 1 ? dilation : 1;  // with both, the dilation is written out as zeros
      phases.push_back(stride);
      phase_taps.push_back(ceil_div((kernel_[i] - 1) * steps[i] + 1, stride));
      spread[i] = phase_taps[i] * stride;
      places.push_back(ceil_div(padding + input_[i + 1], stride) - padding / stride);
      back.push_back(
          {1, dilation / steps[i], (phase_taps[i] - 1) * (dilation / steps[i]) - padding / stride});
      covered[i + 1] = places[i] * stride;
      before[i + 1] = -(padding % stride);
    }
    Value weights = reshape(pad(kernel, spread, Shape(spread.size(), 0), 0, steps),
                            joined(interleaved({phase_taps, phases}), {channels_, groups_, filters_}));
    for (const int axis : every_nth_axis(0, 2, rank_)) weights = flip(weights, axis);
    const Value by_phase =
        is_depthwise() ? fold_phases(g, weights, places, back) : multiply_phases(g, weights, places, back);
    return pad(reshape(by_phase, covered), input_, before);
  }

  // These take weights[tap, phase, ..., channel, group, filter], and give [batch, place, phase, ...,
  // channels].

  Value fold_phases(Value g, Value weights, const Shape& places, const WindowAxes& back) const {
    const Shape phase_taps = picked(weights.shape(), every_nth_axis(0, 2, rank_));
    const Shape phases = picked(weights.shape(), every_nth_axis(1, 2, rank_));
    const Value around = reshape(windows_of(g, places, phase_taps, back),
                                 between(input_[0], interleaved({places, phase_taps, ones_}), {groups_}));
    weights = reshape(weights, between<std::int64_t>(1, interleaved({ones_, phase_taps, phases}), {groups_}));
    return fold({around, weights}, every_nth_axis(2, 3, rank_), Combine::Sum);
  }

  Value multiply_phases(Value g, Value weights, const Shape& places, const WindowAxes& back) const {
    const Axes tap_order = every_nth_axis(0, 2, rank_);
    const Axes phase_order = every_nth_axis(1, 2, rank_);
    const Shape phases = picked(weights.shape(), phase_order);
    const std::int64_t width = input_.back() * element_count(phases);
    const Value kernel = reshape(transpose(weights, joined(joined(tap_order, {2 * rank_ + 2, 2 * rank_ + 1}),
                                                           joined(phase_order, {2 * rank_}))),
                                 joined(picked(weights.shape(), tap_order), {filters_, width}));
    const Convolution reversed({back, groups_}, output_, kernel.shape(), between(input_[0], places, {width}));
    const Value wide = reshape(reversed.output(g, kernel),
                               between(input_[0], places, between(groups_, phases, {channels_})));
    const Axes pairs = interleaved({every_nth_axis(1, 1, rank_), every_nth_axis(rank_ + 2, 1, rank_)});
    return transpose(wide, between(0, pairs, {rank_ + 1, 2 * rank_ + 2}));
  }

  WindowAxes window_axes_;
  std::int64_t groups_;
  Shape input_, kernel_, output_;
  int rank_;
  std::int64_t channels_, filters_;  // of one group
  Shape ones_;
};

Specs infer_convolution(const Node& node, const Specs& inputs) {
  const Shape& a = inputs.at(0).shape;
  const Shape& b = inputs.at(1).shape;
  const Shape& size = node.get(kOutputSize);
  const std::int64_t groups = node.get(kGroups);
  const DType dtype = compute_dtype(inputs[0].dtype);
  switch (node.op) {
    case Op::Conv: return {{dtype, between(a[0], size, {b.back()})}};
    case Op::ConvInputGradient: return {{dtype, between(a[0], size, {b.end()[-2] * groups})}};
    default: return {{dtype, joined(size, {a.back() / groups, b.back()})}};
  }
}

Values decompose_convolution(const Node& node, const Values& inputs) {
  const Value a = inputs[0];
  const Value b = inputs[1];
  if (a.size() == 0 || b.size() == 0 || node.spec.size() == 0) return {full(*a.graph, node.spec, 0)};
  const ConvAttributes attributes = ConvAttributes::of(node);
  const Shape& result = node.spec.shape;
  switch (node.op) {
    case Op::Conv: return {Convolution(attributes, a.shape(), b.shape(), result).output(a, b)};
    case Op::ConvInputGradient:
      return {Convolution(attributes, result, b.shape(), a.shape()).input_gradient(a, b)};
    default: return {Convolution(attributes, a.shape(), result, b.shape()).kernel_gradient(a, b)};
  }
}

/// The three convolutions are the derivatives of one trilinear form, so each other's gradients.
Value convolution_gradient(Value y, Value result_gradient, std::size_t index) {
  const auto make = [&](Op op, Value a, Value b) {
    const Shape& shape = y.input(index).shape();
    const Shape size = op == Op::ConvKernelGradient ? taps_of(shape) : space_of(shape);
    return add_composite(op, {a, b},
                         y.node().attributes.with(kOutputSize(size)).with(attr::is_gradient(true)))[0];
  };
  const auto [g, other] = in_one_dtype(result_gradient, y.input(1 - index));
  switch (y.node().op) {
    case Op::Conv:
      return index == 0 ? make(Op::ConvInputGradient, g, other) : make(Op::ConvKernelGradient, other, g);
    case Op::ConvInputGradient: return make(index == 0 ? Op::Conv : Op::ConvKernelGradient, g, other);
    default: return make(index == 0 ? Op::ConvInputGradient : Op::Conv, other, g);
  }
}

Values convolution_gradients(Value y, const Values& result_gradients, const std::vector<bool>& wanted) {
  Values gradients(2);
  for (const std::size_t i : {0, 1}) {
    if (wanted[i]) gradients[i] = convolution_gradient(y, result_gradients[0], i);
  }
  return gradients;
}

Values batch_convolution(const Node& node, const MappedValues& inputs, std::int64_t count) {
  if (node.op == Op::ConvKernelGradient || inputs[1].varies) return loop_over(node, inputs, count);
  return as_longer_batch(node, {merge_first_axes(inputs[0].value), inputs[1].value}, count);
}

std::optional<SplitRule> shard_convolution(const Node& node, const Specs& /*inputs*/,
                                           const SplitInput& first) {
  const auto [index, split] = first;
  if (split.axis != 0) return std::nullopt;
  if (node.op == Op::ConvKernelGradient) return SplitRule{{split, split}, {kSummed}};
  return index == 0 ? std::optional(SplitRule{{split, kWhole}, {split}}) : std::nullopt;
}

constexpr Composite kConvolutionFamily{.infer = infer_convolution,
                                       .decompose = decompose_convolution,
                                       .gradient = convolution_gradients,
                                       .batch = batch_convolution,
                                       .shard = shard_convolution,
                                       .keeps_narrow_operands = true};

}  // namespace

const Composite kConv = kConvolutionFamily;
const Composite kConvInputGradient = kConvolutionFamily;
const Composite kConvKernelGradient = kConvolutionFamily;

ConvShapes ConvShapes::of(const Node& node, const Specs& inputs) {
  const Shape& first = inputs[0].shape;
  const Shape& second = inputs[1].shape;
  if (node.op == Op::Conv) return {first, second, node.spec.shape};
  if (node.op == Op::ConvInputGradient) return {node.spec.shape, second, first};
  return {first, node.spec.shape, second};
}

ConvAttributes ConvAttributes::of(const Node& node) {
  ConvAttributes attributes{.groups = node.get(kGroups), .output_size = node.get(kOutputSize)};
  for (std::size_t i = 0; i < attributes.output_size.size(); ++i)
    attributes.window_axes.push_back(
        {node.get(kStrides)[i], node.get(kDilations)[i], node.get(attr::before)[i]});
  return attributes;
}

Attributes ConvAttributes::list() const {
  Shape strides, dilations, before;
  for (const WindowAxis& along : window_axes)
    strides.push_back(along.stride), dilations.push_back(along.dilation), before.push_back(along.before);
  return {kStrides(strides), kDilations(dilations), attr::before(before), kGroups(groups),
          kOutputSize(output_size)};
}

}  // namespace stoker::ir
