// A region is pure. The variables that it writes become extra values that its node carries, and are
// assigned from the node's results, which keeps every write in program order.
#include "stoker/control.h"

#include <algorithm>

#include "array/apply.h"
#include "array/trace.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/elementwise.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

using detail::Capture;
using detail::Recording;
using detail::specs_of;
using Specs = std::vector<ArraySpec>;

Recording record_region(const ArrayFunction& function, const Specs& arguments) {
  return detail::record(function, arguments, detail::TraceKind::Region);
}

Specs output_specs(const Recording& recording) {
  Specs specs;
  for (std::size_t i = 0; i < recording.own_outputs(); ++i)
    specs.push_back(recording.graph[recording.graph.outputs[i]].spec);
  return specs;
}

template <class T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

/// All that the regions of one node capture: first the variables that any of them writes.
class Closure {
 public:
  explicit Closure(const std::vector<Recording>& regions) {
    for (const Recording& region : regions) {
      for (const int capture : region.written) add(region.captures[capture]);
    }
    written_ = std::ssize(captures_);
    for (const Recording& region : regions) {
      for (const Capture& capture : region.captures) add(capture);
    }
  }

  std::int64_t written() const { return written_; }

  /// The node's inputs: `before`, the written variables, `between`, the other captures.
  Arrays inputs(Arrays before, const Arrays& between = {}) const {
    const auto split = std::ssize(before) + written_;
    for (const Capture& capture : captures_) {
      const auto* variable = std::get_if<Variable>(&capture);
      before.push_back(variable != nullptr ? variable->value() : std::get<Array>(capture));
    }
    before.insert(before.begin() + split, between.begin(), between.end());
    return before;
  }

  /// The region with parameters in that order, where `before` of its arguments come first. With
  /// `writes_at`, the written variables' last values are inserted there among its outputs.
  std::shared_ptr<const ir::Graph> convert(const Recording& region, std::size_t before,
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
      captured[positions_.at(identity(region.captures[region.written[i]]))] =
          outputs[region.own_outputs() + i];
    }
    outputs.resize(region.own_outputs());
    if (writes_at)
      outputs.insert(outputs.begin() + static_cast<std::ptrdiff_t>(*writes_at), captured.begin(),
                     captured.begin() + written_);
    graph->outputs = ir::ids_of(outputs);
    return graph;
  }

  /// Adds `node`, whose results lack the written variables at `writes_at`, and assigns those.
  Arrays apply(ir::Node node, const Arrays& inputs, std::size_t writes_at) const {
    const auto first = static_cast<std::ptrdiff_t>(writes_at);
    for (std::int64_t i = 0; i < written_; ++i)
      node.results.insert(node.results.begin() + first + i, std::get<Variable>(captures_[i]).spec());
    Arrays results = detail::apply_graph(
        [&](ir::Graph& graph, const ir::Values& values) { return ir::add_with_results(graph, node, values); },
        inputs);
    for (std::int64_t i = 0; i < written_; ++i) std::get<Variable>(captures_[i]).assign(results[first + i]);
    results.erase(results.begin() + first, results.begin() + first + written_);
    return results;
  }

 private:
  static const void* identity(const Capture& capture) {
    if (const auto* variable = std::get_if<Variable>(&capture)) return &detail::VariableState::of(*variable);
    return &detail::ArrayState::of(std::get<Array>(capture));
  }

  void add(const Capture& capture) {
    if (positions_.try_emplace(identity(capture), captures_.size()).second) captures_.push_back(capture);
  }

  std::vector<Capture> captures_;
  std::unordered_map<const void*, std::size_t> positions_;
  std::int64_t written_ = 0;
};

Array one_element(std::string_view op, const Array& x, DType dtype) {
  if (x.size() != 1)
    throw ValueError(text(op, ": the condition has shape ", x.shape(),
                          " but must be one value. Reduce it with any or all."));
  return astype(reshape(x, {}), dtype);
}

void require_same_state(std::string_view op, const Specs& before, const Specs& after) {
  if (before != after)
    throw TypeError(text(op, ": the body takes ", before, " but returns ", after,
                         ". It must keep every shape and dtype."));
}

}  // namespace

Arrays switch_case(const Array& index, const std::vector<Branch>& branches) {
  if (branches.empty()) throw ValueError("switch_case: there must be at least one branch");
  const Array choice = one_element("cond", index, DType::Int32);
  if (!choice.is_traced())
    return branches[std::clamp<std::int64_t>(choice.item<std::int32_t>(), 0, std::ssize(branches) - 1)]();

  std::vector<Recording> regions;
  for (const Branch& branch : branches)
    regions.push_back(record_region([&](const Arrays&) { return branch(); }, {}));
  const Closure closure(regions);
  ir::Node node{.op = ir::Op::Cond, .results = output_specs(regions[0])};
  for (const Recording& region : regions) {
    if (output_specs(region) != node.results) {
      throw TypeError(text("cond: one branch returns ", node.results, " and another ", output_specs(region),
                           ". All must agree in shapes and dtypes."));
    }
    node.regions.push_back(closure.convert(region, 0, 0));
  }
  return closure.apply(std::move(node), closure.inputs({choice}), 0);
}

Arrays cond(const Array& predicate, const Branch& if_true, const Branch& if_false) {
  return switch_case(astype(predicate, DType::Bool), {if_false, if_true});
}

Arrays while_loop(const std::function<Array(const Arrays&)>& condition, const ArrayFunction& body,
                  const Arrays& state) {
  const Specs specs = specs_of(state);
  std::vector<Recording> regions;
  regions.push_back(record_region(
      [&](const Arrays& now) { return Arrays{one_element("while_loop", condition(now), DType::Bool)}; },
      specs));
  regions.push_back(record_region(body, specs));
  if (!regions[0].written.empty())
    throw ValueError("while_loop: the condition assigns a variable. Move the assignment into the body.");
  require_same_state("while_loop", specs, output_specs(regions[1]));

  const Closure closure(regions);
  ir::Node node{.op = ir::Op::While, .attributes = {std::ssize(state) + closure.written()}, .results = specs};
  node.regions = {closure.convert(regions[0], state.size(), std::nullopt),
                  closure.convert(regions[1], state.size(), state.size())};
  return closure.apply(std::move(node), closure.inputs(state), state.size());
}

ScanResult scan(const std::function<ScanResult(const Arrays&, const Arrays&)>& body, const Arrays& carry,
                const Arrays& xs, std::optional<std::int64_t> length, bool reverse) {
  Specs arguments = specs_of(carry);
  for (const Array& x : xs) {
    if (x.ndim() == 0 || x.shape()[0] != length.value_or(x.shape()[0])) {
      throw ValueError(
          text("scan: every array must have the scan's length as its first dimension, but they are ",
               specs_of(xs)));
    }
    length = x.shape()[0];
    arguments.push_back({x.dtype(), without_axis(x.shape(), 0)});
  }
  if (length.value_or(-1) < 0) throw ValueError("scan: give arrays to scan over, or a length of 0 or more");

  const auto carried = std::ssize(carry);
  const auto flat_body = [&](const Arrays& all) {
    ScanResult step = body({all.begin(), all.begin() + carried}, {all.begin() + carried, all.end()});
    require_same_state("scan", specs_of(carry), specs_of(step.carry));
    append(step.carry, step.outputs);
    return step.carry;
  };
  std::vector<Recording> regions;
  regions.push_back(record_region(flat_body, arguments));
  const Closure closure(regions);
  ir::Node node{.op = ir::Op::Scan,
                .attributes = {carried + closure.written(), std::ssize(xs), *length, reverse ? 1 : 0},
                .results = output_specs(regions[0])};
  for (std::size_t i = carry.size(); i < node.results.size(); ++i)
    node.results[i].shape = with_new_axis(node.results[i].shape, 0, *length);
  node.regions = {closure.convert(regions[0], carry.size(), carry.size())};
  const Arrays results = closure.apply(std::move(node), closure.inputs(carry, xs), carry.size());
  return {{results.begin(), results.begin() + carried}, {results.begin() + carried, results.end()}};
}

Arrays host_call(std::string name, HostFunction function, const Arrays& inputs,
                 std::vector<ArraySpec> results) {
  const ir::Node node{.op = ir::Op::Opaque,
                      .results = std::move(results),
                      .call = std::make_shared<const ir::OpaqueCall>(
                          ir::OpaqueCall{ir::OpaqueCall::Kind::HostCall, std::move(function)}),
                      .label = std::move(name)};
  return detail::apply_graph(
      [&](ir::Graph& graph, const ir::Values& values) { return ir::add_with_results(graph, node, values); },
      inputs);
}

}  // namespace stoker
