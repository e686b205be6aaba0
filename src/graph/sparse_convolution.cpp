#include "graph/sparse_convolution.h"

#include <algorithm>
#include <array>
#include <limits>

#include "graph/composites/convolution.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

constexpr Key<std::int64_t> kNonzeros{"nonzeros"};
constexpr Key<Strides> kPositionStrides{"position_strides"}, kTapStrides{"tap_strides"};

/// The share of a value's elements that are not zero.
struct Density {
  double share = 1;
  NodeId choice = kNoNode;  // the maximum that picked them

  bool operator<(const Density& other) const { return share < other.share; }
  Density spread_from(Value part, Value whole) const {
    return {share * static_cast<double>(part.size()) / static_cast<double>(whole.size()), choice};
  }
};

/// The terms of an activation's gradient have their zeros in the same places.
Density either(const std::array<Density, 2>& terms) {
  const auto& [less, more] = std::minmax(terms[0], terms[1]);
  if (less.share == 0 || less.choice == more.choice) return more;
  return {std::min(1.0, less.share + more.share)};
}

/// A maximum, or its position, matches one of the elements that it was chosen from.
Density of_matches(Value chosen, Value matches) {
  const Node& node = chosen.node();
  const bool is_choice = node.op == Op::ArgFold || (node.op == Op::Reduce && node.combine() == Combine::Max);
  return is_choice ? Density{1, chosen.id}.spread_from(chosen, matches) : Density{};
}

/// An estimate, from how `x` is computed. Braces fix the order in which the visits are spent.
Density density_of(Value x, int& visits_left) {
  if (--visits_left < 0 || x.size() == 0) return {};
  const auto input = [&](std::size_t i) { return density_of(x.input(i), visits_left); };
  switch (x.node().op) {
    case Op::Constant: return {uniform_value(x) == 0 ? 0.0 : 1.0};
    case Op::Copy:
    case Op::Cast:
    case Op::Negative:
    case Op::Divide:
    case Op::Reshape:
    case Op::Transpose:
    case Op::Broadcast:
    case Op::Slice: return input(0);
    case Op::Equal: return std::min(of_matches(x.input(0), x), of_matches(x.input(1), x));
    case Op::Multiply: return std::min({input(0), input(1)});
    case Op::Add:
    case Op::Subtract: return either({input(0), input(1)});
    case Op::Select: return either({std::min({input(0), input(1)}), input(2)});
    case Op::Pad: return either({input(0).spread_from(x.input(0), x), input(1)});
    case Op::Scatter: return either({input(0), input(2).spread_from(x.input(2), x)});
    default: return {};
  }
}

/// Each element of `g` costs a look, each line of a patch a loop, and each weight a transposition. A thread
/// takes whole images.
bool repays_listing(const Shape& g, const Shape& kernel, const WindowAxis& last) {
  constexpr std::int64_t kShortestLine = 32;
  constexpr std::int64_t kSmallestPatch = 96;
  constexpr std::int64_t kFewestFilters = 16;
  constexpr std::int64_t kFewestPlaces = 200;
  constexpr std::int64_t kPlacesForAThread = 4096;
  constexpr std::int64_t kFewestImages = 4;
  const std::int64_t filters = kernel.back();
  const std::int64_t line = kernel.end()[-2] * (last.dilation == 1 ? kernel.end()[-3] : 1);
  return filters >= kFewestFilters && line >= kShortestLine &&
         element_count(kernel) / filters >= kSmallestPatch && element_count(g) / filters >= kFewestPlaces &&
         (g[0] >= kFewestImages || element_count(g) / filters <= kPlacesForAThread);
}

/// Enough for the threads. The shapes alone decide, so that the sum is the same for any number of them.
std::int64_t count_parts(std::int64_t places, std::int64_t filters) {
  constexpr std::int64_t kFiltersInAllParts = 1024;
  constexpr std::int64_t kLeastPlaces = 256;
  return std::max<std::int64_t>(
      1, std::min({std::int64_t{16}, kFiltersInAllParts / filters, places / kLeastPlaces}));
}

}  // namespace

SparseAttributes SparseAttributes::of(const Node& node) {
  return {node.get(kNonzeros), node.get(kPositionStrides), node.get(kTapStrides)};
}

Attributes SparseAttributes::list() const {
  return {kNonzeros(nonzeros), kPositionStrides(position_strides), kTapStrides(tap_strides)};
}

Value as_sparse_convolution(const Node& node, const Values& inputs) {
  constexpr double kDensest = 0.3;
  const bool to_input = node.op == Op::ConvInputGradient;
  if ((!to_input && node.op != Op::ConvKernelGradient) || node.spec.dtype != DType::Float32) return {};
  const auto [window_axes, groups, output_size] = ConvAttributes::of(node);
  const int rank = static_cast<int>(window_axes.size());
  const Value g = inputs[to_input ? 0 : 1];
  const Shape image = to_input ? node.spec.shape : inputs[0].shape();
  const Shape kernel = to_input ? inputs[1].shape() : node.spec.shape;
  const std::int64_t filters = kernel.back();
  if (groups > 1 || !repays_listing(g.shape(), kernel, window_axes.back()) || element_count(image) == 0)
    return {};
  int visits = 512;
  const double density = density_of(g, visits).share;
  if (density > kDensest) return {};

  auto [padded, before] =
      padding_for(image, {g.shape().begin() + 1, g.shape().end() - 1}, kernel, window_axes);
  if (std::max(element_count(padded), element_count(kernel)) > std::numeric_limits<std::int32_t>::max())
    return {};
  const Strides strides = row_major_strides(padded);
  SparseAttributes sparse{static_cast<std::int64_t>(density * static_cast<double>(g.size()))};
  for (int i = 0; i < rank; ++i) {
    sparse.position_strides.push_back(window_axes[i].stride * strides[i + 1]);
    sparse.tap_strides.push_back(window_axes[i].dilation * strides[i + 1]);
  }

  const Shape by_filter = with_new_axis(without_axis(kernel, rank + 1), 0, filters);
  if (to_input) {
    const Value weights = transpose(inputs[1], joined({rank + 1}, every_nth_axis(0, 1, rank + 1)));
    for (std::int64_t& start : before) start = -start;
    return pad(add_node(Op::SparseInputGradient, {g.dtype(), padded}, {g, weights}, sparse.list()), image,
               before);
  }
  const Value parts =
      add_node(Op::SparseKernelGradient,
               {g.dtype(), with_new_axis(by_filter, 0, count_parts(g.size() / filters, filters))},
               {g, pad(inputs[0], padded, before)}, sparse.list());
  return transpose(reshape(reduce(parts, {0}, Combine::Sum), by_filter),
                   joined(every_nth_axis(1, 1, rank + 1), {0}));
}

}  // namespace stoker::ir
