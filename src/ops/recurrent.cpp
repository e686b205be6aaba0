#include "stoker/recurrent.h"

#include <algorithm>

#include "array/trace.h"
#include "graph/composite.h"
#include "graph/composites/recurrence.h"
#include "graph/convert.h"
#include "ops/arguments.h"
#include "stoker/elementwise.h"
#include "stoker/shaping.h"

namespace stoker {
namespace {

void require_shape(std::string_view what, const Array& x, const Shape& expected) {
  if (x.shape() != expected)
    throw ValueError(text("recurrence: the ", what, " must have shape ", expected, ", not ", x.shape()));
}

void require_matching(Cell cell, const Array& inputs, const Array& weights, const Arrays& state,
                      const RecurrenceOptions& options) {
  if (inputs.ndim() != 3 || weights.ndim() != 2 || std::ssize(state) != ir::states_of(cell)) {
    throw ValueError(text("recurrence: needs inputs of [time, batch, sums], a matrix of weights and ",
                          ir::states_of(cell), " arrays of state, but received ", inputs.shape(), ", ",
                          weights.shape(), " and ", state.size()));
  }
  const std::int64_t steps = inputs.shape()[0];
  const std::int64_t batch = inputs.shape()[1];
  const std::int64_t units = weights.shape()[0];
  require_shape("weights", weights, {units, ir::gates_of(cell) * units});
  require_shape("inputs", inputs, {steps, batch, ir::sums_of(cell) * units});
  for (const Array& part : state) require_shape("state", part, {batch, units});
  if (options.mask) require_shape("mask", *options.mask, {steps, batch});
  if (options.dropout) require_shape("dropout", *options.dropout, {batch, weights.shape()[1]});
}

}  // namespace

Arrays recurrence(Cell cell, const Array& inputs, const Array& weights, const Arrays& state,
                  const RecurrenceOptions& options) {
  require_matching(cell, inputs, weights, state, options);
  const DType dtype = detail::inexact_dtype(result_type(inputs, weights));
  detail::require_real("recurrence", dtype);
  const DType wide = compute_dtype(dtype);
  const Shape history = with_new_axis(state[0].shape(), 0, inputs.shape()[0] + 1);

  const DType given = detail::operand_dtype(inputs, weights, dtype);
  Arrays operands{astype(inputs, given), astype(weights, given)};
  for (const Array& part : state) operands.push_back(astype(part, wide));
  if (options.mask) operands.push_back(astype(*options.mask, DType::Bool));
  if (options.dropout) operands.push_back(stop_gradient(astype(*options.dropout, wide)));
  const ir::Attributes attributes =
      ir::RecurrenceDims::attributes(cell, {options.activation, options.gate_activation},
                                     options.mask.has_value(), options.dropout.has_value());
  const auto build = [&](ir::Graph&, const ir::Values& values) {
    ir::Values histories = inputs.size() > 0 ? ir::add_composite(ir::Op::Recurrence, values, attributes)
                                             : ir::Values(state.size());
    histories.resize(state.size());
    for (std::size_t i = 0; i < state.size(); ++i) {
      const ir::Value start = values[ir::RecurrenceDims::kState + i];
      histories[i] = ir::cast(histories[i] ? histories[i] : ir::broadcast(start, history), dtype);
    }
    return histories;
  };
  return detail::apply_graph(build, operands);
}

}  // namespace stoker
