#include "autodiff/vectorize.h"

#include <algorithm>
#include <unordered_map>

#include "graph/loops.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

using Operands = std::vector<Mapped>;

Value swap_first_axes(Value x) { return transpose(x, joined({1, 0}, other_axes({0, 1}, x.rank()))); }

Value merge_first_axes(Value x) {
  return reshape(x, with_extent(without_axis(x.shape(), 0), 0, x.shape()[0] * x.shape()[1]));
}

/// Rewrites nodes that have an input that varies.
class Vectorizer {
 public:
  Vectorizer(Graph& graph, std::int64_t count) : graph_(graph), count_(count) {}

  Value widen(const Node& node, const Operands& in) const {
    std::vector<std::int64_t> attributes = node.attributes;
    const Shape shape = wide(node.spec).shape;
    if (is_elementwise(node.op)) return add_node(node.op, wide(node.spec), aligned(in, shape), attributes);
    switch (node.op) {
      case Op::Reshape: return reshape(in[0].value, shape);
      case Op::Broadcast: return broadcast(aligned(in, shape)[0], shape);
      case Op::Transpose:
        attributes.insert(attributes.begin(), -1);
        for (std::int64_t& axis : attributes) ++axis;
        break;
      case Op::Fold:
      case Op::ArgFold:
        std::for_each(attributes.begin(), attributes.end() - 1, [](std::int64_t& axis) { ++axis; });
        break;
      case Op::Slice:
      case Op::Window:
      case Op::Concatenate:
      case Op::Reduce:
      case Op::ArgReduce:
      case Op::Cumulate:
      case Op::ArgSort: ++attributes[0]; break;
      case Op::Pad:
        if (in[1].varies) return loop_over(node, in)[0];
        return add_node(Op::Pad, wide(node.spec), {in[0].value, in[1].value}, joined({0, 1}, attributes));
      case Op::Matmul:
        if (in[1].varies || in[1].value.rank() != 2) break;
        [[fallthrough]];
      case Op::Conv:
      case Op::ConvInputGradient:
        return in[1].varies ? loop_over(node, in)[0]
                            : as_longer_batch(node, {merge_first_axes(in[0].value), in[1].value});
      case Op::Gather:
        if (!in[0].varies && in[1].value.shape()[1] == 1) return gather_from_shared(node, in);
        [[fallthrough]];
      case Op::Scatter:
      case Op::Attention: return as_longer_batch(node, whole_batches(in, node.spec.shape[0]));
      case Op::ConvKernelGradient:
      case Op::AttentionGradient: return loop_over(node, in)[0];
      default: break;
    }
    return {&graph_, graph_.add({.op = node.op,
                                 .spec = wide(node.spec),
                                 .inputs = ids_of(spread(in)),
                                 .attributes = std::move(attributes),
                                 .label = node.label})};
  }

  Values widen_results(Node node, const Operands& in) const {
    const bool steers_alike = (node.op == Op::Scan && !is_counted(node)) || node.op == Op::Custom ||
                              (node.op == Op::Cond && !in[0].varies);
    if (!steers_alike) return loop_over(node, in);
    Values inputs = spread(in);
    for (ArraySpec& spec : node.results) spec = wide(spec);
    for (auto& region : node.regions) region = widen_region(*region);
    if (node.op == Op::Cond) inputs[0] = in[0].value;
    if (node.op != Op::Scan) return add_with_results(graph_, std::move(node), inputs);

    // Time stays the first axis of what a scan slices and stacks.
    const ScanLayout layout = ScanLayout::of(node);
    for (std::int64_t i = layout.carried; i < layout.carried + layout.sliced; ++i)
      inputs[i] = swap_first_axes(inputs[i]);
    for (std::size_t i = layout.carried; i < node.results.size(); ++i)
      std::swap(node.results[i].shape[0], node.results[i].shape[1]);
    Values results = add_with_results(graph_, std::move(node), inputs);
    for (std::size_t i = layout.carried; i < results.size(); ++i) results[i] = swap_first_axes(results[i]);
    return results;
  }

 private:
  ArraySpec wide(const ArraySpec& spec) const { return {spec.dtype, with_new_axis(spec.shape, 0, count_)}; }

  Values spread(const Operands& operands) const {
    Values values;
    for (const Mapped& operand : operands) values.push_back(operand.spread(count_));
    return values;
  }

  /// Operands that broadcast to `shape`, with their new axis against its first.
  static Values aligned(const Operands& operands, const Shape& shape) {
    Values values;
    for (const auto& [value, varies] : operands) {
      Shape own = value.shape();
      if (varies) own.insert(own.begin() + 1, shape.size() - own.size(), 1);
      values.push_back(reshape(value, own));
    }
    return values;
  }

  /// The operands with the new axis merged into their first, which broadcasts to `batch`.
  Values whole_batches(const Operands& operands, std::int64_t batch) const {
    Values values = spread(operands);
    for (Value& value : values)
      value = merge_first_axes(broadcast(value, with_extent(value.shape(), 1, batch)));
    return values;
  }

  Value as_longer_batch(const Node& node, const Values& inputs) const {
    const ArraySpec longer{node.spec.dtype, with_extent(node.spec.shape, 0, count_ * node.spec.shape[0])};
    return reshape(add_node(node.op, longer, inputs, node.attributes), wide(node.spec).shape);
  }

  /// One table, such as an embedding, is not copied for each element.
  Value gather_from_shared(const Node& node, const Operands& in) const {
    const Shape& each = node.spec.shape;
    const Value indices = reshape(in[1].value, {1, count_ * each[1], in[1].value.shape().back()});
    return swap_first_axes(reshape(gather(in[0].value, indices), with_new_axis(each, 1, count_)));
  }

  std::shared_ptr<const Graph> widen_region(const Graph& source) const {
    auto region = std::make_shared<Graph>();
    Operands arguments;
    for (const NodeId id : source.parameters)
      arguments.push_back({parameter(*region, wide(source[id].spec)), true});
    region->outputs = ids_of(spread(vectorize(*region, source, arguments, count_)));
    return region;
  }

  /// The way out for a node that has no wide form: a scan over that node alone.
  Values loop_over(Node node, const Operands& in) const {
    auto body = std::make_shared<Graph>();
    Values inputs;
    Values parameters(in.size());
    for (const bool varying : {true, false}) {
      for (std::size_t i = 0; i < in.size(); ++i) {
        if (in[i].varies != varying) continue;
        const Value value = inputs.emplace_back(in[i].value);
        parameters[i] =
            parameter(*body, {value.dtype(), varying ? without_axis(value.shape(), 0) : value.shape()});
      }
    }
    node.inputs = ids_of(parameters);
    body->outputs = has_results(node.op) ? ids_of(add_with_results(*body, node, parameters))
                                         : std::vector{body->add(node)};
    Node scan{.op = Op::Scan, .attributes = {0, std::ranges::count_if(in, &Mapped::varies), count_, 0}};
    for (const NodeId output : body->outputs) scan.results.push_back(wide((*body)[output].spec));
    scan.regions = {std::move(body)};
    return add_with_results(graph_, std::move(scan), inputs);
  }

  Graph& graph_;
  std::int64_t count_;
};

}  // namespace

Value Mapped::spread(std::int64_t count) const {
  return varies ? value : broadcast(value, with_new_axis(value.shape(), 0, count));
}

std::vector<Mapped> vectorize(Graph& graph, const Graph& source, const std::vector<Mapped>& arguments,
                              std::int64_t count) {
  const Vectorizer vectorizer(graph, count);
  const auto outer_origin = graph.current_origin;
  Operands mapped;
  std::unordered_map<NodeId, Values> results;
  auto argument = arguments.begin();
  for (Node node : source.nodes) {
    Operands in;
    for (const NodeId input : node.inputs) in.push_back(mapped[input]);
    graph.current_origin = node.origin;
    if (node.op == Op::Parameter) {
      mapped.push_back(*argument++);
    } else if (std::ranges::none_of(in, &Mapped::varies)) {
      for (NodeId& input : node.inputs) input = mapped[input].value.id;
      mapped.push_back({{&graph, graph.add(std::move(node))}});
    } else if (has_results(node.op)) {
      results[static_cast<NodeId>(mapped.size())] = vectorizer.widen_results(std::move(node), in);
      mapped.push_back({{}, true});
    } else {
      mapped.push_back(
          {node.op == Op::Result ? results[node.inputs[0]][node.attributes[0]] : vectorizer.widen(node, in),
           true});
    }
  }
  graph.current_origin = outer_origin;
  Operands outputs;
  for (const NodeId output : source.outputs) outputs.push_back(mapped[output]);
  return outputs;
}

}  // namespace stoker::ir
