#include "autodiff/vectorize.h"

#include <algorithm>
#include <unordered_map>

#include "graph/composite.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

Value swap_first_axes(Value x) { return transpose(x, joined({1, 0}, other_axes({0, 1}, x.rank()))); }

/// Rewrites nodes that have an input that varies.
class Vectorizer {
 public:
  Vectorizer(Graph& graph, std::int64_t count) : graph_(graph), count_(count) {}

  Values batch(const Node& node, const MappedValues& in) const {
    if (is_composite(node.op)) return batch_composite(node, in);
    return has_results(node.op) ? batch_regions(node, in) : Values{batch_primitive(node, in)};
  }

 private:
  Values batch_composite(const Node& node, const MappedValues& in) const {
    if (const auto rule = definition_of(node.op).batch) return rule(node, in, count_);
    Specs inputs;
    for (const auto& [value, varies] : in)
      inputs.push_back({value.dtype(), varies ? without_axis(value.shape(), 0) : value.shape()});
    return spread(vectorize(graph_, decomposition_of(node, inputs), in, count_), count_);
  }

  Value batch_primitive(const Node& node, const MappedValues& in) const {
    Attributes attributes = node.attributes;
    const ArraySpec spec = batched(node.spec, count_);
    if (is_elementwise(node.op)) return add_node(node.op, spec, aligned(in, spec.shape), attributes);
    switch (node.op) {
      case Op::Reshape: return reshape(in[0].value, spec.shape);
      case Op::Broadcast: return broadcast(aligned(in, spec.shape)[0], spec.shape);
      case Op::Transpose:
        attributes[attr::permutation] = joined({0}, shifted(node.get(attr::permutation)));
        break;
      case Op::Fold:
      case Op::ArgFold: attributes[attr::axes] = shifted(node.get(attr::axes)); break;
      case Op::Slice:
      case Op::Window:
      case Op::Concatenate:
      case Op::Reduce:
      case Op::ArgReduce:
      case Op::Cumulate:
      case Op::ArgSort: ++attributes[attr::axis]; break;
      case Op::Bitcast:
      case Op::CheckIndex: break;
      case Op::Pad:
        if (in[1].varies) return loop_over(node, in, count_)[0];
        return add_node(Op::Pad, spec, {in[0].value, in[1].value},
                        {attr::before(joined({0}, node.get(attr::before))),
                         attr::steps(joined({1}, node.get(attr::steps)))});
      case Op::Matmul:
        if (in[1].varies || in[1].value.rank() != 2) break;
        return as_longer_batch(node, {merge_first_axes(in[0].value), in[1].value}, count_)[0];
      case Op::Gather:
        if (!in[0].varies && in[1].value.shape()[1] == 1) return gather_from_shared(node, in);
        [[fallthrough]];
      case Op::Scatter:
        return as_longer_batch(node, merged_batches(in, count_, node.spec.shape[0]), count_)[0];
      default: return loop_over(node, in, count_)[0];
    }
    return {&graph_, graph_.add({.op = node.op,
                                 .spec = spec,
                                 .inputs = ids_of(spread(in, count_)),
                                 .attributes = std::move(attributes),
                                 .label = node.label})};
  }

  Values batch_regions(Node node, const MappedValues& in) const {
    const bool branches_alike = (node.op == Op::Scan && !node.get(attr::counted)) || node.op == Op::Custom ||
                                (node.op == Op::Cond && !in[0].varies);
    if (!branches_alike) return loop_over(node, in, count_);
    Values inputs = spread(in, count_);
    for (ArraySpec& spec : node.results) spec = batched(spec, count_);
    for (auto& region : node.regions) region = batch_region(*region);
    if (node.op == Op::Cond) inputs[0] = in[0].value;
    if (node.op != Op::Scan) return add_with_results(graph_, std::move(node), inputs);

    // Time stays the first axis of what a scan slices and stacks.
    const ScanAttributes loop = ScanAttributes::of(node);
    for (std::int64_t i = loop.carried; i < loop.carried + loop.sliced; ++i)
      inputs[i] = swap_first_axes(inputs[i]);
    for (std::size_t i = loop.carried; i < node.results.size(); ++i)
      std::swap(node.results[i].shape[0], node.results[i].shape[1]);
    Values results = add_with_results(graph_, std::move(node), inputs);
    for (std::size_t i = loop.carried; i < results.size(); ++i) results[i] = swap_first_axes(results[i]);
    return results;
  }

  static Axes shifted(Axes axes) {
    for (int& axis : axes) ++axis;
    return axes;
  }

  /// Operands that broadcast to `shape`, with their new axis against its first.
  static Values aligned(const MappedValues& operands, const Shape& shape) {
    Values values;
    for (const auto& [value, varies] : operands) {
      Shape own = value.shape();
      if (varies) own.insert(own.begin() + 1, shape.size() - own.size(), 1);
      values.push_back(reshape(value, own));
    }
    return values;
  }

  /// One table, such as an embedding, is not copied for each element.
  Value gather_from_shared(const Node& node, const MappedValues& in) const {
    const Shape& each = node.spec.shape;
    const Value indices = reshape(in[1].value, {1, count_ * each[1], in[1].value.shape().back()});
    return swap_first_axes(reshape(gather(in[0].value, indices), with_new_axis(each, 1, count_)));
  }

  std::shared_ptr<const Graph> batch_region(const Graph& source) const {
    auto region = std::make_shared<Graph>();
    MappedValues arguments;
    for (const NodeId id : source.parameters)
      arguments.push_back({parameter(*region, batched(source[id].spec, count_)), true});
    region->outputs = ids_of(spread(vectorize(*region, source, arguments, count_), count_));
    return region;
  }

  Graph& graph_;
  std::int64_t count_;
};

}  // namespace

MappedValues vectorize(Graph& graph, const Graph& source, const MappedValues& arguments, std::int64_t count) {
  const Vectorizer vectorizer(graph, count);
  const auto outer_origin = graph.current_origin;
  MappedValues mapped;
  std::unordered_map<NodeId, Values> results;
  auto argument = arguments.begin();
  for (Node node : source.nodes) {
    MappedValues in;
    for (const NodeId input : node.inputs) in.push_back(mapped[input]);
    graph.current_origin = node.origin ? node.origin : outer_origin;
    if (node.op == Op::Parameter) {
      mapped.push_back(*argument++);
    } else if (std::ranges::none_of(in, &Mapped::varies)) {
      for (NodeId& input : node.inputs) input = mapped[input].value.id;
      mapped.push_back({{&graph, graph.add(std::move(node))}});
    } else if (node.op == Op::Result) {
      mapped.push_back({results[node.inputs[0]][node.get(attr::index)], true});
    } else if (has_results(node.op)) {
      results[static_cast<NodeId>(mapped.size())] = vectorizer.batch(node, in);
      mapped.push_back({{}, true});
    } else {
      mapped.push_back({vectorizer.batch(node, in)[0], true});
    }
  }
  graph.current_origin = outer_origin;
  MappedValues outputs;
  for (const NodeId output : source.outputs) outputs.push_back(mapped[output]);
  return outputs;
}

}  // namespace stoker::ir
