#include "graph/value.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <ranges>

#include "graph/convert.h"
#include "graph/free_sizes.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::ir {
namespace {

Shape joint_shape(Op op, const Values& operands) {
  Shape shape;
  for (const Value operand : operands) {
    std::optional<Shape> joint = broadcast_shapes(shape, operand.shape());
    if (!joint) {
      throw ValueError(text(name_of(op), ": shapes ", shape, " and ", operand.shape(), " do not broadcast"));
    }
    shape = std::move(*joint);
  }
  return shape;
}

}  // namespace

Value Term::like(Value other) const { return value ? value : constant(*other.graph, other.dtype(), number); }

std::vector<NodeId> ids_of(const Values& values) {
  std::vector<NodeId> ids(values.size());
  std::ranges::transform(values, ids.begin(), &Value::id);
  return ids;
}

Specs specs_of(const Values& values) {
  Specs specs;
  for (const Value value : values) specs.push_back(value.spec());
  return specs;
}

Values inputs_of(Value x) {
  Values inputs;
  for (const NodeId input : x.node().inputs) inputs.push_back({x.graph, input});
  return inputs;
}

Value add_node(Op op, ArraySpec spec, const Values& inputs, Attributes attributes) {
  Graph* graph = inputs.front().graph;
  return {graph, graph->add({.op = op,
                             .spec = std::move(spec),
                             .inputs = ids_of(inputs),
                             .attributes = std::move(attributes)})};
}

Values add_with_results(Graph& graph, Node node, const Values& inputs) {
  node.inputs = ids_of(inputs);
  const Value whole{&graph, graph.add(std::move(node))};
  if (!has_results(whole.node().op)) return {whole};
  Values results;
  for (const ArraySpec& spec : whole.node().results) {
    results.push_back(add_node(Op::Result, spec, {whole}, {attr::index(std::ssize(results))}));
  }
  return results;
}

Values inline_graph(Graph& graph, const Graph& source, const Values& arguments) {
  std::vector<NodeId> copies;
  copies.reserve(source.nodes.size());
  auto argument = arguments.begin();
  for (Node node : source.nodes) {
    for (NodeId& input : node.inputs) input = copies[input];
    copies.push_back(node.op == Op::Parameter ? (argument++)->id : graph.add(std::move(node)));
  }
  Values outputs;
  for (const NodeId output : source.outputs) outputs.push_back({&graph, copies[output]});
  return outputs;
}

Value parameter(Graph& graph, ArraySpec spec) {
  return {&graph, graph.add({.op = Op::Parameter, .spec = std::move(spec)})};
}

Value constant_from_bits(Graph& graph, ArraySpec spec, const void* element) {
  ElementBits bits{};
  std::memcpy(bits.data(), element, size_of(spec.dtype));
  return {&graph,
          graph.add({.op = Op::Constant, .spec = std::move(spec), .attributes = {attr::value(bits)}})};
}

Value constant(Graph& graph, DType dtype, double number) {
  ElementBits bits{};
  converter(DType::Float64, dtype)(bits.data(), &number, 0, 1);
  return constant_from_bits(graph, {dtype, {}}, bits.data());
}

Value full(Graph& graph, const ArraySpec& spec, double number) {
  return broadcast(constant(graph, spec.dtype, number), spec.shape);
}

Value iota(Graph& graph, ArraySpec spec) {
  return {&graph, graph.add({.op = Op::Iota, .spec = std::move(spec)})};
}

std::optional<double> uniform_value(Value x) {
  while (is_view(x.node().op)) x = x.input(0);
  if (x.node().op != Op::Constant || is_complex(x.dtype())) return std::nullopt;
  return read_as_double(x.node().get(attr::value).data(), x.dtype());
}

Value unary(Op op, Value x) { return add_node(op, x.spec(), {x}); }

Value binary(Op op, Term a, Term b) {
  const Values operands{a.like(b.value), b.like(a.value)};
  const DType dtype = table_row(op).gives_bool ? DType::Bool : operands[0].dtype();
  return add_node(op, {dtype, joint_shape(op, operands)}, operands);
}

Value cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : add_node(Op::Cast, {dtype, x.shape()}, {x});
}

Value widened(Value x) { return cast(x, compute_dtype(x.dtype())); }

Value select(Value condition, Term if_true, Term if_false) {
  const Values operands{condition, if_true.like(if_false.value), if_false.like(if_true.value)};
  return add_node(Op::Select, {operands[1].dtype(), joint_shape(Op::Select, operands)}, operands);
}

Value threefry(Value key0, Value key1, Value counter) {
  const Values operands{key0, key1, counter};
  return add_node(Op::Threefry, {DType::UInt32, joint_shape(Op::Threefry, operands)}, operands);
}

Value uniform(Value key0, Value key1, Value counter) {
  const Values operands{key0, key1, counter};
  return add_node(Op::Uniform, {DType::Float32, joint_shape(Op::Uniform, operands)}, operands);
}

Value reshape(Value x, const Shape& shape) {
  return is_needless(x.shape() == shape) ? x : add_node(Op::Reshape, {x.dtype(), shape}, {x});
}

Value transpose(Value x, const Axes& order) {
  if (std::ranges::is_sorted(order)) return x;
  Shape shape;
  for (const int axis : order) shape.push_back(x.shape()[axis]);
  return add_node(Op::Transpose, {x.dtype(), shape}, {x}, {attr::permutation(order)});
}

Value transpose_matrices(Value x) {
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.rank() - 1], order[x.rank() - 2]);
  return transpose(x, order);
}

Value broadcast(Value x, const Shape& shape) {
  return is_needless(x.shape() == shape) ? x : add_node(Op::Broadcast, {x.dtype(), shape}, {x});
}

Value slice(Value x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  if (is_needless(count == x.shape()[axis] && step == 1)) return x;
  return add_node(Op::Slice, {x.dtype(), with_extent(x.shape(), axis, count)}, {x},
                  {attr::axis(axis), attr::start(is_needless(count == 0) ? 0 : start),
                   attr::step(is_needless(count <= 1) ? 1 : step)});
}

Value flip(Value x, int axis) { return slice(x, axis, x.shape()[axis] - 1, x.shape()[axis], -1); }

Value bitcast(Value x, ArraySpec spec) { return add_node(Op::Bitcast, std::move(spec), {x}); }

Value concatenate(const Values& parts, int axis) {
  if (parts.size() == 1) return parts[0];
  std::int64_t extent = 0;
  for (const Value part : parts) extent += part.shape()[axis];
  return add_node(Op::Concatenate, {parts[0].dtype(), with_extent(parts[0].shape(), axis, extent)}, parts,
                  {attr::axis(axis)});
}

Value gather(Value x, Value indices) {
  return add_node(Op::Gather, {x.dtype(), with_extent(x.shape(), 1, indices.shape()[1])}, {x, indices});
}

Value scatter(Value x, Value indices, Value updates, Combine combine) {
  const Value wide = widened(x);
  return cast(add_node(Op::Scatter, wide.spec(), {wide, indices, widened(updates)}, {attr::combine(combine)}),
              x.dtype());
}

Value check_index(Value x, std::int64_t low, std::int64_t high, std::string what) {
  const Value checked =
      add_node(Op::CheckIndex, {DType::Int32, x.shape()}, {widened(x)}, {attr::low(low), attr::high(high)});
  x.graph->nodes.back().label = std::move(what);
  return checked;
}

Value reduce(Value x, const Axes& axes, Combine combine) {
  std::vector<Axes> runs;  // of adjacent axes, the innermost first
  for (const int axis : std::views::reverse(axes)) {
    if (runs.empty() || runs.back().back() != axis + 1) runs.emplace_back();
    runs.back().push_back(axis);
  }
  // Each is one node. A last run too short to fill a vector waits until the others have made the array small.
  constexpr std::int64_t kShortRun = 16;
  const auto extent_of = [&](const Axes& run) { return element_count(picked(x.shape(), run)); };
  if (!runs.empty() && runs[0].front() == x.rank() - 1 && extent_of(runs[0]) <= kShortRun)
    std::ranges::rotate(runs, runs.begin() + 1);
  Value result = widened(x);
  for (const Axes& run : runs) {
    if (is_needless(extent_of(run) == 1)) continue;
    Shape shape = result.shape();
    const std::int64_t outer = split_at(shape, run.back()).outer;
    const std::int64_t inner = split_at(shape, run.front()).inner;
    for (const int axis : run) shape[axis] = 1;
    result = reshape(
        add_node(Op::Reduce, {result.dtype(), {outer, 1, inner}},
                 {reshape(result, {outer, extent_of(run), inner})}, {attr::axis(1), attr::combine(combine)}),
        shape);
  }
  return cast(result, x.dtype());
}

Value arg_reduce(Value x, int axis, Combine combine) {
  return add_node(Op::ArgReduce, {DType::Int32, with_extent(x.shape(), axis, 1)}, {widened(x)},
                  {attr::axis(axis), attr::combine(combine)});
}

Value cumulate(Value x, int axis, Combine combine) {
  const Value wide = widened(x);
  return cast(add_node(Op::Cumulate, wide.spec(), {wide}, {attr::axis(axis), attr::combine(combine)}),
              x.dtype());
}

Value argsort(Value x, int axis) {
  return add_node(Op::ArgSort, {DType::Int32, x.shape()}, {widened(x)}, {attr::axis(axis)});
}

Value sum_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int added = x.rank() - rank_of(shape);
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || shape[axis - added] == 1) axes.push_back(axis);
  }
  return reshape(reduce(x, axes, Combine::Sum), shape);
}

Value wide_matmul(Value a, Value b, int row_axes) {
  if (a.dtype() == DType::Bool) return wide_matmul(widened(a), widened(b), row_axes);
  const auto first_row = a.shape().begin() + b.rank() - 2;
  const Shape shape = with_extent(b.shape(), b.rank() - 2, element_count({first_row, first_row + row_axes}));
  return add_node(Op::Matmul, {compute_dtype(a.dtype()), shape}, {a, b},
                  row_axes == 1 ? Attributes{} : Attributes{attr::row_axes(row_axes)});
}

Value matmul(Value a, Value b) { return cast(wide_matmul(a, b), a.dtype()); }

std::pair<Value, Value> in_one_dtype(Value g, Value x) {
  const bool was_widened =
      g.dtype() != x.dtype() && g.node().op == Op::Cast && g.input(0).dtype() == x.dtype();
  return was_widened ? std::pair(g.input(0), x) : std::pair(g, cast(x, g.dtype()));
}

}  // namespace stoker::ir
