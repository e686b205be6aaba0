#include "graph/batching.h"

#include <algorithm>

#include "graph/shapes.h"

namespace stoker::ir {

Value Mapped::spread(std::int64_t count) const {
  return varies ? value : broadcast(value, with_new_axis(value.shape(), 0, count));
}

Values spread(const MappedValues& operands, std::int64_t count) {
  Values values;
  for (const Mapped& operand : operands) values.push_back(operand.spread(count));
  return values;
}

Value merge_first_axes(Value x) {
  return reshape(x, with_extent(without_axis(x.shape(), 0), 0, x.shape()[0] * x.shape()[1]));
}

Values merged_batches(const MappedValues& operands, std::int64_t count, std::int64_t batch) {
  Values values = spread(operands, count);
  for (Value& value : values)
    value = merge_first_axes(broadcast(value, with_extent(value.shape(), 1, batch)));
  return values;
}

Values as_longer_batch(const Node& node, const Values& inputs, std::int64_t count) {
  Node longer{.op = node.op, .spec = node.spec, .attributes = node.attributes, .results = node.results};
  for (ArraySpec& spec : longer.result_specs()) spec.shape[0] *= count;
  Values results = add_with_results(*inputs[0].graph, std::move(longer), inputs);
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = reshape(results[i], batched(node.result_specs()[i], count).shape);
  return results;
}

Values loop_over(const Node& node, const MappedValues& inputs, std::int64_t count) {
  auto body = std::make_shared<Graph>();
  Values operands;
  Values parameters(inputs.size());
  for (const bool varying : {true, false}) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].varies != varying) continue;
      const Value value = operands.emplace_back(inputs[i].value);
      parameters[i] =
          parameter(*body, {value.dtype(), varying ? without_axis(value.shape(), 0) : value.shape()});
    }
  }
  body->outputs = ids_of(add_with_results(*body, node, parameters));
  const ScanAttributes loop{.sliced = std::ranges::count_if(inputs, &Mapped::varies), .length = count};
  Node scan{.op = Op::Scan, .attributes = loop.list(), .regions = {std::move(body)}};
  for (const ArraySpec& spec : node.result_specs()) scan.results.push_back(batched(spec, count));
  return add_with_results(*operands[0].graph, std::move(scan), operands);
}

}  // namespace stoker::ir
