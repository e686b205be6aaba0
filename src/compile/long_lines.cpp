#include "compile/long_lines.h"

#include "compile/rewrite.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::Op;
using ir::Value;

/// The length of equal parts, or 0 if the lines are better left whole.
std::int64_t part_length(const AxisSplit& lines, const Abilities& abilities) {
  // So many lines fill a device by themselves.
  constexpr std::int64_t kManyLines = 4096;
  const std::int64_t count = lines.outer * lines.inner;
  if (count == 0 || count > kManyLines) return 0;
  const std::int64_t longest = abilities.longest_line(lines.inner);
  for (std::int64_t length = longest; lines.extent >= 4 * longest && 4 * length >= longest; --length) {
    if (lines.extent % length == 0) return length;
  }
  return 0;
}

/// With no chain of reshapes, so that equal sums are seen to be equal.
Value in_lines(Value x, const AxisSplit& lines) {
  while (x.node().op == Op::Reshape) x = x.input(0);
  return ir::reshape(x, {lines.outer, lines.extent, lines.inner});
}

Value in_parts(Value x, const AxisSplit& lines, std::int64_t length) {
  return in_lines(x, {lines.outer * lines.extent / length, length, lines.inner});
}

Value line_sums(Value x) { return ir::reduce(x, {1}, ir::Combine::Sum); }

Value sum_in_parts(Value x, const AxisSplit& lines, const Abilities& abilities) {
  const std::int64_t length = part_length(lines, abilities);
  if (length == 0) return line_sums(in_lines(x, lines));
  return sum_in_parts(line_sums(in_parts(x, lines, length)),
                      {lines.outer, lines.extent / length, lines.inner}, abilities);
}

/// For any centre c, the sum of (x - m)^2 is that of (x - c)^2 + (c - m)(2 (x - c) + (c - m)). So the
/// rounding of a part's mean costs nothing.
Value variance_in_parts(Value x, const AxisSplit& lines, std::int64_t length) {
  const auto by_part = [&](Value y) {
    return in_lines(y, {lines.outer, lines.extent / length, lines.inner});
  };
  const auto terms = static_cast<double>(length);
  const auto count = static_cast<double>(lines.extent);
  const Value parts = in_parts(x, lines, length);
  const Value sums = line_sums(parts);
  const Value deviations = parts - sums / terms;
  const Value shift = by_part(sums) / terms - line_sums(by_part(sums)) / count;
  const Value squares = by_part(line_sums(ir::square(deviations))) +
                        shift * (by_part(line_sums(deviations)) * 2 + shift * terms);
  return ir::maximum(line_sums(squares) / count, 0);
}

/// `replace` is given each float32 node of `op` with its input, and returns its elements, or nothing.
Graph with_replaced(const Graph& graph, Op op, const std::function<Value(const Node&, Value)>& replace) {
  return rewrite(graph, [&](const Node& node, const ir::Values& inputs) {
    const Value other =
        node.op == op && node.spec.dtype == DType::Float32 ? replace(node, inputs[0]) : Value{};
    return other ? ir::reshape(other, node.spec.shape) : other;
  });
}

}  // namespace

Graph cut_long_variances(const Graph& graph, const Abilities& abilities) {
  return with_replaced(graph, Op::Variance, [&](const Node& node, Value x) {
    const Axes& axes = node.get(ir::attr::axes);
    if (axes.empty() || axes.back() - axes.front() + 1 != std::ssize(axes)) return Value{};
    const AxisSplit lines{split_at(x.shape(), axes.front()).outer, element_count(picked(x.shape(), axes)),
                          split_at(x.shape(), axes.back()).inner};
    const std::int64_t length = part_length(lines, abilities);
    return length > 0 ? variance_in_parts(ir::widened(x), lines, length) : Value{};
  });
}

Graph cut_long_sums(const Graph& graph, const Abilities& abilities) {
  return with_replaced(graph, Op::Reduce, [&](const Node& node, Value x) {
    const AxisSplit lines = split_at(x.shape(), node.axis());
    const bool is_cut = node.combine() == ir::Combine::Sum && part_length(lines, abilities) > 0;
    return is_cut ? sum_in_parts(x, lines, abilities) : Value{};
  });
}

Graph guard_long_products(const Graph& graph) {
  constexpr std::int64_t kShortestCut = 16;
  return rewrite(graph, [&](const Node& node, const ir::Values& inputs) {
    const Value x = inputs[0];
    if ((node.op != Op::Reduce && node.op != Op::Cumulate) || node.combine() != ir::Combine::Product ||
        !is_float(node.spec.dtype) || x.shape()[node.axis()] < kShortestCut)
      return Value{};
    const Value product = ir::add_node(node.op, node.spec, {x}, node.attributes);
    const Value nan_unless_finite =
        ir::add_node(node.op, node.spec, {x * 0}, node.attributes.with(ir::attr::combine(ir::Combine::Sum)));
    return ir::select(ir::equal(product, product), product, nan_unless_finite);
  });
}

}  // namespace stoker::compiler
