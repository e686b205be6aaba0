#include "stoker/grad.h"

#include <atomic>

#include "array/apply.h"
#include "array/tape.h"
#include "array/trace.h"
#include "autodiff/backward.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "ops/closure.h"
#include "stoker/creation.h"
#include "stoker/elementwise.h"

namespace stoker {
namespace {

void require_inexact(const ArraySpec& spec) {
  if (!is_float(spec.dtype))
    throw TypeError(text("grad: cannot differentiate with respect to ", spec, ". Cast it to a float type."));
}

void require_loss(const Arrays& outputs) {
  if (outputs.empty() || outputs[0].size() != 1 || !is_float(outputs[0].dtype())) {
    throw ValueError(text("grad: the function must return one float first, but returned ",
                          detail::specs_of(outputs), ". Reduce it with sum or mean."));
  }
}

Differentiated differentiate_in(detail::Trace& trace, const ArrayFunction& function, const Arrays& inputs,
                                const Variables& variables) {
  // Each source is a node of its own, so that other uses of the same array do not count.
  ir::Values sources;
  Arrays arguments;
  for (const Array& input : inputs) {
    require_inexact(input.spec());
    sources.push_back(ir::unary(ir::Op::Copy, trace.resolve(input)));
    arguments.push_back(trace.wrap(sources.back()));
  }
  std::unordered_map<const detail::VariableState*, ir::Value> isolated;
  for (const Variable& variable : variables) {
    ir::Value& source = isolated[&detail::VariableState::of(variable)];
    if (!source) source = trace.isolate(variable);
    sources.push_back(source);
  }

  Differentiated result{function(arguments)};
  require_loss(result.outputs);
  const ir::Value loss = trace.resolve(result.outputs[0]);
  for (const ir::Value gradient : ir::backward({loss}, {ir::full(trace.graph(), loss.spec(), 1)}, sources)) {
    result.gradients.push_back(gradient ? std::optional(trace.wrap(gradient)) : std::nullopt);
  }
  return result;
}

}  // namespace

Differentiated differentiate(const ArrayFunction& function, const Arrays& inputs,
                             const Variables& variables) {
  if (is_tracing()) return differentiate_in(*detail::Trace::current(), function, inputs, variables);

  const DeviceScope scope(detail::backend_for(inputs));

  detail::Tape tape;
  Arrays watched;
  for (const Array& input : inputs) {
    require_inexact(input.spec());
    // An equal array, whose uses alone count towards its gradient.
    tape.watch(watched.emplace_back(detail::apply([](ir::Value same) { return same; }, input)));
  }
  Arrays outputs = function(watched);
  require_loss(outputs);
  auto gradients =
      tape.gradients({outputs[0]}, {ones(outputs[0].shape(), outputs[0].dtype())}, watched, variables);
  return {std::move(outputs), std::move(gradients)};
}

ValueAndGrad value_and_grad(const std::function<Array()>& loss, const Variables& variables) {
  const Differentiated found = differentiate([&](const Arrays&) { return Arrays{loss()}; }, {}, variables);
  ValueAndGrad result{found.outputs[0], {}};
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const ArraySpec& spec = variables[i].spec();
    result.gradients.push_back(found.gradients[i] ? *found.gradients[i] : zeros(spec.shape, spec.dtype));
  }
  return result;
}

Arrays with_gradient(const Arrays& outputs, const Arrays& sources, const ArrayFunction& backward) {
  const detail::Trace* trace = detail::Trace::current();
  if (trace != nullptr ? !trace->makes_program() : !detail::Tape::is_on()) return outputs;
  std::vector<detail::Recording> regions;
  regions.push_back(detail::record_region(backward, detail::specs_of(outputs)));
  if (detail::output_specs(regions[0]) != detail::specs_of(sources)) {
    throw ValueError(text("custom_gradient: the gradients are ", detail::output_specs(regions[0]),
                          ", but must be like the inputs, ", detail::specs_of(sources)));
  }
  if (!regions[0].written.empty())
    throw ValueError(
        "custom_gradient: the gradient function assigns a variable. Move the assignment out of it.");
  const detail::Closure closure(regions);
  Arrays inputs;
  for (const Array& output : outputs) inputs.push_back(stop_gradient(output));
  const ir::Node node{.op = ir::Op::Custom,
                      .attributes = {ir::attr::sources(std::ssize(sources))},
                      .results = detail::specs_of(outputs),
                      .regions = {closure.convert(regions[0], outputs.size(), std::nullopt)}};
  return closure.apply(node, closure.inputs(joined(inputs, sources)), 0);
}

Arrays remat(const std::function<Arrays()>& function) {
  static std::atomic<std::uint64_t> groups{0};
  if (!is_tracing()) return function();
  ir::Graph& graph = detail::Trace::current()->graph();
  const ir::NodeId first = graph.size();
  Arrays outputs = function();
  const std::uint64_t group = ++groups;
  for (ir::NodeId id = first; id < graph.size(); ++id) {
    if (graph[id].op != ir::Op::Parameter) graph.nodes[id].remat_group = group;
  }
  return outputs;
}

}  // namespace stoker
