// Gradients through control flow. A backward region recomputes the forward values that it needs.
#include <algorithm>

#include "autodiff/backward.h"
#include "autodiff/rules.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::ir {
namespace {

using Positions = std::vector<std::int64_t>;

/// The positions in [begin, end) that satisfy `keep`.
Positions positions_where(std::int64_t begin, std::int64_t end, const auto& keep) {
  Positions positions;
  for (std::int64_t i = begin; i < end; ++i) {
    if (keep(i)) positions.push_back(i);
  }
  return positions;
}

Values pick(const Values& values, const Positions& positions) {
  Values picked;
  for (const std::int64_t i : positions) picked.push_back(values[i]);
  return picked;
}

Values part(const Values& values, std::int64_t begin, std::int64_t end) {
  return {values.begin() + begin, values.begin() + end};
}

/// Moves the next values of `from` to `positions` of `to`.
void place(Values& to, const Positions& positions, Values::const_iterator& from) {
  for (const std::int64_t i : positions) to[i] = *from++;
}

Values parameters_like(Graph& graph, const Values& values, bool one_slice = false) {
  Values parameters;
  for (const Value v : values) {
    parameters.push_back(parameter(graph, {v.dtype(), one_slice ? without_axis(v.shape(), 0) : v.shape()}));
  }
  return parameters;
}

/// Runs `region` on `arguments` and carries `seeds` back to the arguments at `positions`.
Values pull_back(Graph& graph, const Graph& region, const Values& arguments, const Values& seeds,
                 const Positions& positions) {
  const Values sources = pick(arguments, positions);
  Values gradients = backward(inline_graph(graph, region, arguments), seeds, sources);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) gradients[i] = full(graph, sources[i].spec(), 0);
  }
  return gradients;
}

Values cond_gradients(Value node, const Values& result_gradients, const std::vector<bool>& wanted) {
  const Values inputs = inputs_of(node);
  const Values operands = part(inputs, 1, std::ssize(inputs));
  const Positions seeded =
      positions_where(0, std::ssize(result_gradients), [&](auto i) { return bool(result_gradients[i]); });
  const Positions sources = positions_where(0, std::ssize(operands), [&](auto i) { return wanted[i + 1]; });

  Node reverse{.op = Op::Cond};
  for (const Value source : pick(operands, sources)) reverse.results.push_back(source.spec());
  for (const auto& branch : node.node().regions) {
    auto region = std::make_shared<Graph>();
    const Values arguments = parameters_like(*region, operands);
    Values seeds(result_gradients.size());
    for (const std::int64_t i : seeded) seeds[i] = parameter(*region, result_gradients[i].spec());
    region->outputs = ids_of(pull_back(*region, *branch, arguments, seeds, sources));
    reverse.regions.push_back(std::move(region));
  }
  const Values results =
      add_with_results(*node.graph, std::move(reverse), joined(inputs, pick(result_gradients, seeded)));
  Values gradients(inputs.size());
  for (std::size_t i = 0; i < sources.size(); ++i) gradients[sources[i] + 1] = results[i];
  return gradients;
}

/// Runs the scan again, stacking the carried values that enter each iteration.
Values carried_history(Value scan) {
  const ScanAttributes loop = ScanAttributes::of(scan.node());
  auto body = std::make_shared<Graph>(*scan.node().regions[0]);
  body->outputs.resize(loop.carried);
  Node again{.op = Op::Scan, .attributes = scan.node().attributes, .results = scan.node().results};
  again.results.resize(loop.carried);
  for (std::int64_t i = 0; i < loop.carried; ++i) {
    body->outputs.push_back(body->parameters[i]);
    again.results.push_back({again.results[i].dtype, with_new_axis(again.results[i].shape, 0, loop.length)});
  }
  again.regions = {std::move(body)};
  return part(add_with_results(*scan.graph, std::move(again), inputs_of(scan)), loop.carried,
              2 * loop.carried);
}

/// The carried values that the seeded results vary with. The others, such as a residual that only a condition
/// reads, get no gradient: even a zero would turn into NaN at a square root of 0.
Positions carried_that_matter(const Node& scan, const Values& result_gradients) {
  const Graph& body = *scan.regions[0];
  const std::int64_t carried = ScanAttributes::of(scan).carried;
  std::vector<bool> matters(body.size());
  const auto is_needed = [&](std::int64_t i) {
    return result_gradients[i] || (i < carried && matters[body.parameters[i]]);
  };
  for (Positions needed;;) {
    const Positions found = positions_where(0, std::ssize(result_gradients), is_needed);
    if (found == needed) return positions_where(0, carried, is_needed);
    needed = found;
    for (const std::int64_t i : needed) matters[body.outputs[i]] = true;
    for (NodeId id = body.size() - 1; id >= 0; --id) {
      if (!matters[id] || body[id].op == Op::StopGradient) continue;
      for (const NodeId input : body[id].inputs) {
        if (has_results(body[input].op) || is_inexact(body[input].spec.dtype)) matters[input] = true;
      }
    }
  }
}

Values scan_gradients(Value scan, const Values& result_gradients, const std::vector<bool>& wanted) {
  Graph& graph = *scan.graph;
  const ScanAttributes loop = ScanAttributes::of(scan.node());
  const Values inputs = inputs_of(scan);
  const std::int64_t first_fixed = loop.carried + loop.sliced;
  const auto is_wanted = [&](auto i) { return wanted[i]; };
  const Positions carried = carried_that_matter(scan.node(), result_gradients);
  const Positions sliced = positions_where(loop.carried, first_fixed, is_wanted);
  const Positions fixed = positions_where(first_fixed, std::ssize(inputs), is_wanted);
  const Positions seeded = positions_where(loop.carried, std::ssize(result_gradients),
                                           [&](auto i) { return bool(result_gradients[i]); });

  // The reverse scan carries the gradients of what was carried, and running sums for what was fixed.
  Values start;
  for (const std::int64_t i : carried)
    start.push_back(result_gradients[i] ? result_gradients[i] : full(graph, inputs[i].spec(), 0));
  for (const std::int64_t i : fixed) start.push_back(full(graph, inputs[i].spec(), 0));
  const Values stacks =
      joined(carried_history(scan), part(inputs, loop.carried, first_fixed), pick(result_gradients, seeded));
  const Values constants = part(inputs, first_fixed, std::ssize(inputs));

  auto body = std::make_shared<Graph>();
  const Values state = parameters_like(*body, start);
  const Values slices = parameters_like(*body, stacks, true);
  const Values arguments = joined(part(slices, 0, first_fixed), parameters_like(*body, constants));
  Values seeds(result_gradients.size());
  auto next_state = state.begin();
  auto next_seed = slices.begin() + first_fixed;
  place(seeds, carried, next_state);
  place(seeds, seeded, next_seed);

  Positions sources = carried;
  sources.insert(sources.end(), fixed.begin(), fixed.end());
  sources.insert(sources.end(), sliced.begin(), sliced.end());
  Values outputs = pull_back(*body, *scan.node().regions[0], arguments, seeds, sources);
  for (std::size_t i = carried.size(); i < state.size(); ++i) outputs[i] = state[i] + outputs[i];
  body->outputs = ids_of(outputs);

  Node reverse{.op = Op::Scan,
               .attributes = ScanAttributes{std::ssize(start), std::ssize(stacks), loop.length, !loop.reverse,
                                            loop.counted}
                                 .list()};
  for (const Value source : pick(inputs, sources)) reverse.results.push_back(source.spec());
  reverse.regions = {std::move(body)};
  const Values results = add_with_results(graph, std::move(reverse), joined(start, stacks, constants));
  Values gradients(inputs.size());
  auto next_result = results.begin();
  place(gradients, sources, next_result);
  return gradients;
}

/// Runs the first `count` iterations, of at most `length`, of a counted scan that slices and stacks nothing.
Values first_iterations(Node scan, std::int64_t length, Values inputs, Value count) {
  scan.attributes[attr::length] = length;
  inputs.back() = count;
  return add_with_results(*count.graph, std::move(scan), inputs);
}

/// How many iterations of such a scan have their states kept at once. Its length is only a bound, and may be
/// far more than memory holds.
std::int64_t segment_length(const Node& scan) {
  constexpr std::int64_t kKeptBytes = 64 << 20;
  constexpr std::int64_t kShortestSegment = 128;
  std::int64_t bytes = 1;
  for (const ArraySpec& spec : scan.results) bytes += static_cast<std::int64_t>(spec.bytes());
  return std::max(kKeptBytes / bytes, kShortestSegment);
}

/// Checkpointing: goes back through such a scan a segment at a time, and runs it from the start again to
/// reach each.
Values gradients_by_segment(Value scan, const Values& result_gradients, const std::vector<bool>& wanted) {
  const Node& node = scan.node();
  const Values inputs = inputs_of(scan);
  const ScanAttributes loop = ScanAttributes::of(node);
  const std::int64_t segment = segment_length(node);
  const Positions carried = carried_that_matter(node, result_gradients);
  const Positions sources =
      joined(carried, positions_where(loop.carried, std::ssize(inputs), [&](auto i) { return wanted[i]; }));
  Values start;  // the gradients, and then the iteration at which the segment ends
  for (const std::int64_t i : sources) {
    const bool is_seeded = i < loop.carried && result_gradients[i];
    start.push_back(is_seeded ? result_gradients[i] : full(*scan.graph, inputs[i].spec(), 0));
  }
  start.push_back(inputs.back());
  const auto steps = static_cast<double>(segment);
  const Value segments = floor_divide(inputs.back() - 1, steps) + 1;

  Graph one_segment;
  const Values given = parameters_like(one_segment, inputs);
  one_segment.outputs = ids_of(first_iterations(node, segment, given, given.back()));

  auto body = std::make_shared<Graph>();
  const Values state = parameters_like(*body, start);
  Values arguments = parameters_like(*body, inputs);
  parameter(*body, segments.spec());
  const Value begin = maximum(state.back() - steps, 0);
  std::ranges::copy(first_iterations(node, loop.length, arguments, begin), arguments.begin());
  arguments.back() = state.back() - begin;
  // Nodes of their own, so that the gradient does not go on into the iterations before the segment.
  for (Value& argument : arguments) argument = unary(Op::Copy, argument);
  Values seeds(result_gradients.size());
  auto next_state = state.begin();
  place(seeds, carried, next_state);
  Values outputs = pull_back(*body, one_segment, arguments, seeds, sources);
  for (std::size_t i = carried.size(); i < outputs.size(); ++i) outputs[i] = state[i] + outputs[i];
  body->outputs = ids_of(joined(outputs, {begin}));

  const ScanAttributes outer{
      .carried = std::ssize(start), .length = ceil_div(loop.length, segment), .counted = true};
  Node reverse{.op = Op::Scan, .attributes = outer.list()};
  for (const Value value : start) reverse.results.push_back(value.spec());
  reverse.regions = {std::move(body)};
  const Values results = add_with_results(*scan.graph, std::move(reverse), joined(start, inputs, {segments}));
  Values gradients(inputs.size());
  auto next_result = results.begin();
  place(gradients, sources, next_result);
  return gradients;
}

Values any_scan_gradients(Value scan, const Values& result_gradients, const std::vector<bool>& wanted) {
  const Node& node = scan.node();
  const ScanAttributes loop = ScanAttributes::of(node);
  const bool is_long = loop.counted && loop.sliced == 0 && loop.carried == std::ssize(node.results) &&
                       loop.length > segment_length(node);
  return (is_long ? gradients_by_segment : scan_gradients)(scan, result_gradients, wanted);
}

/// A loop that has run is a scan of that many iterations.
Values while_gradients(Value loop, const Values& result_gradients, std::vector<bool> wanted) {
  const Node& node = loop.node();
  if (!node.attributes.contains(attr::max_iterations)) {
    throw NotImplementedError(
        "grad: while_loop has no gradient unless its length has a bound. Give it maximum_iterations as a "
        "Python integer, give fori_loop such bounds, or wrap the result in stop_gradient.");
  }
  const Value count = add_with_results(*loop.graph, node, inputs_of(loop))[0];  // shared with `loop` later
  auto body = std::make_shared<Graph>(*node.regions[1]);
  parameter(*body, count.spec());
  const ScanAttributes iterations{.carried = node.get(attr::carried),
                                  .length = std::max<std::int64_t>(node.get(attr::max_iterations), 1),
                                  .counted = true};
  const NodeId scan = loop.graph->add({.op = Op::Scan,
                                       .inputs = joined(node.inputs, std::vector{count.id}),
                                       .attributes = iterations.list(),
                                       .results = node.results,
                                       .regions = {std::move(body)}});
  wanted.push_back(false);
  Values gradients = any_scan_gradients({loop.graph, scan}, result_gradients, wanted);
  gradients.pop_back();
  return gradients;
}

Values custom_gradients(Value node, Values seeds) {
  const Values inputs = inputs_of(node);
  const std::int64_t first_source = std::ssize(seeds);
  for (std::int64_t i = 0; i < first_source; ++i) {
    if (!seeds[i]) seeds[i] = full(*node.graph, inputs[i].spec(), 0);
  }
  const Values constants = part(inputs, first_source + node.node().get(attr::sources), std::ssize(inputs));
  return joined(Values(first_source),
                inline_graph(*node.graph, *node.node().regions[0], joined(seeds, constants)));
}

}  // namespace

Values region_gradients(Value node, const Values& result_gradients, const std::vector<bool>& wanted) {
  switch (node.node().op) {
    case Op::Cond: return cond_gradients(node, result_gradients, wanted);
    case Op::Scan: return any_scan_gradients(node, result_gradients, wanted);
    case Op::Custom: return custom_gradients(node, result_gradients);
    case Op::While: return while_gradients(node, result_gradients, wanted);
    default:
      throw NotImplementedError(text("grad: '", node.node().label,
                                     "' has no gradient. Give it one, or wrap its inputs in stop_gradient."));
  }
}

}  // namespace stoker::ir
