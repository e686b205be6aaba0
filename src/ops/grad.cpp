#include "stoker/grad.h"

#include "array/trace.h"
#include "autodiff/backward.h"
#include "graph/text.h"
#include "stoker/creation.h"

namespace stoker {
namespace {

void require_inexact(const ArraySpec& spec) {
  if (!is_float(spec.dtype))
    throw TypeError(text("grad: cannot differentiate with respect to ", spec, ". Cast it to a float type."));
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
  if (result.outputs.empty() || result.outputs[0].size() != 1 || !is_float(result.outputs[0].dtype())) {
    throw ValueError(text("grad: the function must return one float first, but returned ",
                          detail::specs_of(result.outputs), ". Reduce it with sum or mean."));
  }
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

  Differentiated result;
  const auto flattened = [&](const Arrays& traced) {
    result = differentiate(function, traced, variables);
    Arrays all = result.outputs;
    for (const auto& gradient : result.gradients) {
      if (gradient) all.push_back(*gradient);
    }
    return all;
  };
  const Arrays values = Program(flattened, detail::specs_of(inputs))(inputs);
  auto next = values.begin();
  for (Array& output : result.outputs) output = *next++;
  for (auto& gradient : result.gradients) {
    if (gradient) gradient = *next++;
  }
  return result;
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

}  // namespace stoker
