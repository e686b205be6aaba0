#include "stoker/control.h"

#include <algorithm>
#include <limits>

#include "array/apply.h"
#include "array/trace.h"
#include "autodiff/vectorize.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "ops/closure.h"
#include "ops/integers.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"
#include "stoker/kernel.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

using detail::Closure;
using detail::output_specs;
using detail::record_region;
using detail::Recording;
using detail::specs_of;
using Condition = std::function<Array(const Arrays&)>;
using ir::Specs;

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

Arrays call_opaque(std::string name, ir::OpaqueCall call, const Arrays& inputs, Specs results) {
  const ir::Node node{.op = ir::Op::Opaque,
                      .results = std::move(results),
                      .call = std::make_shared<const ir::OpaqueCall>(std::move(call)),
                      .label = std::move(name)};
  return detail::apply_graph(
      [&](ir::Graph& graph, const ir::Values& values) { return ir::add_with_results(graph, node, values); },
      inputs);
}

Array goes_on(const Condition& condition, const Arrays& state) {
  return one_element("while_loop", condition(state), DType::Bool);
}

Arrays next_state(const ArrayFunction& body, const Arrays& state) {
  Arrays next = body(state);
  require_same_state("while_loop", specs_of(state), specs_of(next));
  return next;
}

Arrays record_while(const Condition& condition, const ArrayFunction& body, const Arrays& state,
                    std::optional<std::int64_t> bound) {
  const Specs specs = specs_of(state);
  std::vector<Recording> regions;
  regions.push_back(record_region([&](const Arrays& now) { return Arrays{condition(now)}; }, specs));
  regions.push_back(record_region(body, specs));
  if (!regions[0].written.empty())
    throw ValueError("while_loop: the condition assigns a variable. Move the assignment into the body.");

  const Closure closure(regions);
  ir::Node node{.op = ir::Op::While,
                .attributes = {ir::attr::carried(std::ssize(state) + closure.written())},
                .results = specs};
  if (bound) node.attributes = node.attributes.with(ir::attr::max_iterations(*bound));
  node.regions = {closure.convert(regions[0], state.size(), std::nullopt),
                  closure.convert(regions[1], state.size(), state.size())};
  return closure.apply(std::move(node), closure.inputs(state), state.size());
}

}  // namespace

Arrays switch_case(const Array& index, const std::vector<Branch>& branches) {
  if (branches.empty()) throw ValueError("switch_case: there must be at least one branch");
  const Array choice =
      one_element("cond", detail::narrowed_position(index, 0, std::ssize(branches)), DType::Int32);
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

Arrays while_loop(const Condition& condition, const ArrayFunction& body, const Arrays& state) {
  return record_while([&](const Arrays& now) { return goes_on(condition, now); },
                      [&](const Arrays& now) { return next_state(body, now); }, state, std::nullopt);
}

Arrays bounded_while_loop(const Condition& condition, const ArrayFunction& body, const Arrays& state,
                          std::int64_t maximum_iterations) {
  const auto bound =
      std::clamp<std::int64_t>(maximum_iterations, 0, std::numeric_limits<std::int32_t>::max());
  const auto without_count = [](const Arrays& all) { return Arrays(all.begin() + 1, all.end()); };
  return without_count(record_while(
      [&](const Arrays& all) {
        return logical_and(goes_on(condition, without_count(all)), less(all[0], bound));
      },
      [&](const Arrays& all) { return joined(Arrays{all[0] + 1}, next_state(body, without_count(all))); },
      joined(Arrays{zeros({}, DType::Int32)}, state), bound));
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
  if (length.value_or(-1) < 0)
    throw ValueError("scan: there are no arrays to scan over and no length of 0 or more. Give either.");

  const auto carried = std::ssize(carry);
  const auto flat_body = [&](const Arrays& all) {
    const ScanResult step = body({all.begin(), all.begin() + carried}, {all.begin() + carried, all.end()});
    require_same_state("scan", specs_of(carry), specs_of(step.carry));
    return joined(step.carry, step.outputs);
  };
  std::vector<Recording> regions;
  regions.push_back(record_region(flat_body, arguments));
  const Closure closure(regions);
  ir::Node node{
      .op = ir::Op::Scan,
      .attributes = ir::ScanAttributes{carried + closure.written(), std::ssize(xs), *length, reverse}.list(),
      .results = output_specs(regions[0])};
  for (std::size_t i = carry.size(); i < node.results.size(); ++i)
    node.results[i].shape = with_new_axis(node.results[i].shape, 0, *length);
  node.regions = {closure.convert(regions[0], carry.size(), carry.size())};
  const Arrays results = closure.apply(std::move(node), closure.inputs(carry, xs), carry.size());
  return {{results.begin(), results.begin() + carried}, {results.begin() + carried, results.end()}};
}

Arrays vectorized_map(const ArrayFunction& function, const Arrays& xs) {
  Specs elements;
  for (const Array& x : xs) {
    if (x.ndim() == 0 || x.shape()[0] != xs[0].shape()[0])
      throw ValueError(
          text("vectorized_map: the arrays must have the same first dimension, but are ", specs_of(xs)));
    elements.push_back({x.dtype(), without_axis(x.shape(), 0)});
  }
  if (xs.empty()) throw ValueError("vectorized_map: give at least one array to map over");
  std::vector<Recording> regions;
  regions.push_back(record_region(function, elements));
  const Closure closure(regions);
  const auto body = closure.convert(regions[0], xs.size(), 0);
  const auto build = [&](ir::Graph& graph, const ir::Values& inputs) {
    ir::MappedValues arguments;
    for (const ir::Value input : inputs) arguments.push_back({input, arguments.size() < xs.size()});
    ir::Values outputs;
    for (const ir::Mapped& output : ir::vectorize(graph, *body, arguments, xs[0].shape()[0])) {
      const bool is_variable = std::ssize(outputs) < closure.written();
      if (is_variable && output.varies)
        throw ValueError(
            "vectorized_map: the function assigns a variable a value that differs by element. Use map, which "
            "takes them in turn.");
      outputs.push_back(is_variable ? output.value : output.spread(xs[0].shape()[0]));
    }
    return outputs;
  };
  const Arrays results = detail::apply_graph(build, closure.inputs(xs));
  for (std::int64_t i = 0; i < closure.written(); ++i) closure.written_variable(i).assign(results[i]);
  return {results.begin() + closure.written(), results.end()};
}

Arrays host_call(std::string name, HostFunction function, const Arrays& inputs,
                 std::vector<ArraySpec> results) {
  return call_opaque(std::move(name), {ir::OpaqueCall::Kind::HostCall, std::move(function)}, inputs,
                     std::move(results));
}

Arrays launch(const UserKernel& kernel, const Arrays& inputs, const Launch& how) {
  if (how.results.empty() || how.threads < 0)
    throw ValueError(
        text("the kernel '", kernel.name, "' needs at least one result, and no fewer than 0 threads"));
  ir::OpaqueCall call{
      ir::OpaqueCall::Kind::UserKernel, {}, kernel.cuda, kernel.opencl, how.threads, how.arguments};
  if (kernel.cpu) {
    // Both backends keep the results' pointers right after the inputs'.
    call.run_on_host = [cpu = kernel.cpu, arguments = how.arguments](std::span<void* const> in,
                                                                     std::span<void* const> out) {
      cpu({in.data(), in.size() + out.size()}, arguments);
    };
  }
  return call_opaque(kernel.name, std::move(call), inputs, how.results);
}

}  // namespace stoker
