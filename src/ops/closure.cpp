#include "ops/closure.h"

#include "array/apply.h"

namespace stoker::detail {
namespace {

const void* identity(const Capture& capture) {
  if (const auto* variable = std::get_if<Variable>(&capture)) return &VariableState::of(*variable);
  return &ArrayState::of(std::get<Array>(capture));
}

}  // namespace

Recording record_region(const ArrayFunction& function, const std::vector<ArraySpec>& arguments) {
  return record(function, arguments, TraceKind::Region);
}

std::vector<ArraySpec> output_specs(const Recording& recording) {
  std::vector<ArraySpec> specs;
  for (std::size_t i = 0; i < recording.own_outputs(); ++i)
    specs.push_back(recording.graph[recording.graph.outputs[i]].spec);
  return specs;
}

Closure::Closure(const std::vector<Recording>& regions) {
  for (const Recording& region : regions) {
    for (const int capture : region.written) add(region.captures[capture]);
  }
  written_ = std::ssize(captures_);
  for (const Recording& region : regions) {
    for (const Capture& capture : region.captures) add(capture);
  }
}

Arrays Closure::inputs(Arrays before, const Arrays& between) const {
  const auto split = std::ssize(before) + written_;
  for (const Capture& capture : captures_) {
    const auto* variable = std::get_if<Variable>(&capture);
    before.push_back(variable != nullptr ? variable->value() : std::get<Array>(capture));
  }
  before.insert(before.begin() + split, between.begin(), between.end());
  return before;
}

std::shared_ptr<const ir::Graph> Closure::convert(const Recording& region, std::size_t before,
                                                  std::optional<std::size_t> writes_at) const {
  auto graph = std::make_shared<ir::Graph>();
  const std::size_t argument_count = region.graph.parameters.size() - region.captures.size();
  ir::Values arguments;
  ir::Values captured;
  const auto add_arguments = [&](std::size_t until) {
    while (arguments.size() < until)
      arguments.push_back(
          ir::parameter(*graph, region.graph[region.graph.parameters[arguments.size()]].spec));
  };
  const auto add_captures = [&](std::size_t until) {
    while (captured.size() < until)
      captured.push_back(ir::parameter(
          *graph, std::visit([](const auto& c) { return c.spec(); }, captures_[captured.size()])));
  };
  add_arguments(before);
  add_captures(written_);
  add_arguments(argument_count);
  add_captures(captures_.size());

  for (const Capture& capture : region.captures)
    arguments.push_back(captured[positions_.at(identity(capture))]);
  ir::Values outputs = ir::inline_graph(*graph, region.graph, arguments);
  for (std::size_t i = 0; i < region.written.size(); ++i) {
    captured[positions_.at(identity(region.captures[region.written[i]]))] = outputs[region.own_outputs() + i];
  }
  outputs.resize(region.own_outputs());
  if (writes_at)
    outputs.insert(outputs.begin() + static_cast<std::ptrdiff_t>(*writes_at), captured.begin(),
                   captured.begin() + written_);
  graph->outputs = ir::ids_of(outputs);
  return graph;
}

Arrays Closure::apply(ir::Node node, const Arrays& inputs, std::size_t writes_at) const {
  const auto first = static_cast<std::ptrdiff_t>(writes_at);
  for (std::int64_t i = 0; i < written_; ++i)
    node.results.insert(node.results.begin() + first + i, written_variable(i).spec());
  Arrays results = apply_graph(
      [&](ir::Graph& graph, const ir::Values& values) { return ir::add_with_results(graph, node, values); },
      inputs);
  for (std::int64_t i = 0; i < written_; ++i) written_variable(i).assign(results[first + i]);
  results.erase(results.begin() + first, results.begin() + first + written_);
  return results;
}

void Closure::add(const Capture& capture) {
  if (positions_.try_emplace(identity(capture), captures_.size()).second) captures_.push_back(capture);
}

}  // namespace stoker::detail
