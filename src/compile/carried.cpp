#include "compile/carried.h"

#include <algorithm>

#include "compile/rewrite.h"
#include "compile/simplify.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::NodeId;
using ir::Op;
using ir::Value;
using ir::Values;

NodeId under_reshapes(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::Reshape || graph[id].op == Op::StopGradient) id = graph[id].inputs[0];
  return id;
}

/// The nested concatenations by which a body makes one of its results.
class Assembly {
 public:
  /// A result that stays whole.
  Assembly(const Graph& body, NodeId id) : spec_(body[id].spec) {}

  static Assembly of(const Graph& body, NodeId id) {
    Assembly assembly(body, id);
    const ir::Node& node = body[under_reshapes(body, id)];
    if (node.op != Op::Concatenate) return assembly;
    assembly.joined_ = node.spec.shape;
    assembly.axis_ = node.axis();
    for (const NodeId input : node.inputs) assembly.parts_.push_back(of(body, input));
    return assembly;
  }

  bool is_whole() const { return parts_.empty(); }

  void take_apart(Value whole, Values& leaves) const {
    if (is_whole()) return leaves.push_back(whole);
    const Value joined = ir::reshape(whole, joined_);
    std::int64_t start = 0;
    for (const Assembly& part : parts_) {
      part.take_apart(ir::slice(joined, axis_, start, part.spec_.shape[axis_]), leaves);
      start += part.spec_.shape[axis_];
    }
  }

  Value put_together(const std::function<Value(const ArraySpec&)>& next_leaf) const {
    if (is_whole()) return next_leaf(spec_);
    Values values;
    for (const Assembly& part : parts_) values.push_back(part.put_together(next_leaf));
    return ir::reshape(ir::concatenate(values, axis_), spec_.shape);
  }

 private:
  ArraySpec spec_;
  Shape joined_;
  int axis_ = 0;
  std::vector<Assembly> parts_;
};

using Assemblies = std::vector<Assembly>;  // one for each carried value

Values taken_apart(const Values& values, const Assemblies& assemblies) {
  Values leaves;
  for (std::size_t i = 0; i < assemblies.size(); ++i) assemblies[i].take_apart(values[i], leaves);
  leaves.insert(leaves.end(), values.begin() + std::ssize(assemblies), values.end());
  return leaves;
}

Graph on_parts(const Graph& region, const Assemblies& assemblies, bool is_body) {
  Graph graph;
  const auto parameter = [&](const ArraySpec& spec) { return ir::parameter(graph, spec); };
  Values arguments;
  for (std::size_t i = 0; i < region.parameters.size(); ++i) {
    arguments.push_back(i < assemblies.size() ? assemblies[i].put_together(parameter)
                                              : parameter(region[region.parameters[i]].spec));
  }
  const Values outputs = ir::inline_graph(graph, region, arguments);
  graph.outputs = ir::ids_of(is_body ? taken_apart(outputs, assemblies) : outputs);
  return with_identities(graph);
}

std::int64_t count_concatenations(const Graph& graph) {
  const std::vector<bool> live = find_live(graph);
  std::int64_t count = 0;
  for (NodeId id = 0; id < graph.size(); ++id) count += live[id] && graph[id].op == Op::Concatenate ? 1 : 0;
  return count;
}

}  // namespace

Values carry_parts(Value loop) {
  ir::Node node = loop.node();
  const auto original = node.regions;
  const Graph& body = *original.back();
  const std::int64_t carried = node.get(ir::attr::carried);
  Assemblies assemblies;
  for (std::int64_t i = 0; i < carried; ++i) assemblies.emplace_back(body, body.outputs[i]);

  // Parts that have to be joined again, as in a sliding window, gain nothing.
  std::int64_t fewest = 0;
  for (const auto& region : original) fewest += count_concatenations(*region);
  for (std::int64_t i = 0; i < carried; ++i) {
    Assemblies tried = assemblies;
    tried[i] = Assembly::of(body, body.outputs[i]);
    if (tried[i].is_whole()) continue;
    std::vector<std::shared_ptr<const Graph>> regions;
    std::int64_t count = 0;
    for (const auto& region : original) {
      regions.push_back(std::make_shared<const Graph>(on_parts(*region, tried, region == original.back())));
      count += count_concatenations(*regions.back());
    }
    if (count >= fewest) continue;
    fewest = count;
    assemblies = std::move(tried);
    node.regions = std::move(regions);
  }
  if (std::ranges::all_of(assemblies, &Assembly::is_whole)) return {};

  const Values inputs = taken_apart(ir::inputs_of(loop), assemblies);
  const std::int64_t added = std::ssize(inputs) - std::ssize(node.inputs);
  node.attributes[ir::attr::carried] += added;
  node.results.erase(node.results.begin(), node.results.begin() + carried);
  const ir::Specs specs = ir::specs_of(inputs);
  node.results.insert(node.results.begin(), specs.begin(), specs.begin() + carried + added);
  const Values leaves = ir::add_with_results(*loop.graph, std::move(node), inputs);
  auto next = leaves.begin();
  Values results;
  for (const Assembly& assembly : assemblies)
    results.push_back(assembly.put_together([&](const ArraySpec&) { return *next++; }));
  results.insert(results.end(), next, leaves.end());
  return results;
}

bool update_in_place(Plan& body, int number) {
  const auto is_bound_to = [&](int binding) {
    return [&body, binding](const View& view) { return body.storages[view.storage].binding == binding; };
  };
  const auto writer = std::ranges::find_if(body.kernels, [&](const Kernel& kernel) {
    return std::ranges::any_of(kernel.writes(), is_bound_to(body.parameters + number));
  });
  if (writer == body.kernels.end() || !writer->node || writer->node->op != Op::Scatter ||
      writer->node->combine() != ir::Combine::Replace || !is_bound_to(number)(writer->inputs[0]) ||
      writer->inputs[0].spec != writer->node->spec || writer->inputs[0].offset != 0)
    return false;
  std::int64_t reads = 0;
  for (const Kernel& kernel : std::span(writer, body.kernels.end()))
    reads += std::ranges::count_if(kernel.reads(), is_bound_to(number));
  if (reads == 1) body.storages[writer->outputs[0].storage].binding = number;
  return reads == 1;
}

}  // namespace stoker::compiler
