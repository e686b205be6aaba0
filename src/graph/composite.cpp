#include "graph/composite.h"

#include <algorithm>

#include "graph/convert.h"

namespace stoker::ir {

const Composite& definition_of(Op composite) {
  static constexpr std::array kDefinitions = {
#define STOKER_COMPOSITE(Name, ...) &k##Name,
#include "graph/composites/list.def"
  };
  return *kDefinitions.at(composite_number(composite));
}

Values add_composite(Op op, const Values& inputs, Attributes attributes) {
  Node node{.op = op, .inputs = ids_of(inputs), .attributes = std::move(attributes)};
  Specs results = definition_of(op).infer(node, specs_of(inputs));
  if (has_results(op)) {
    node.results = std::move(results);
  } else {
    node.spec = std::move(results[0]);
  }
  return add_with_results(*inputs[0].graph, std::move(node), inputs);
}

Values widened_operands(Values operands) {
  for (Value& operand : operands) {
    if (is_narrow_number(operand.dtype())) operand = widened(operand);
  }
  return operands;
}

bool is_all_float32(const Node& composite, const Specs& inputs) {
  return composite.result_specs()[0].dtype == DType::Float32 &&
         std::ranges::none_of(inputs, is_narrow_number, &ArraySpec::dtype);
}

Values decompose(const Node& composite, const Values& inputs) {
  return definition_of(composite.op).decompose(composite, widened_operands(inputs));
}

Graph decomposition_of(const Node& composite, const Specs& inputs) {
  Graph graph;
  Values parameters;
  for (const ArraySpec& spec : inputs) parameters.push_back(parameter(graph, spec));
  graph.outputs = ids_of(decompose(composite, parameters));
  return graph;
}

}  // namespace stoker::ir
