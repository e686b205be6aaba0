#include "graph/composites/recurrence.h"

#include "graph/composite.h"
#include "graph/convert.h"
#include "graph/shapes.h"

namespace stoker::ir {
namespace {

constexpr Key<Cell> kCellKind{"cell"};
constexpr Key<Activation> kActivation{"activation"}, kGateActivation{"gate_activation"};
constexpr Key<bool> kHasMask{"has_mask"}, kHasDropout{"has_dropout"};

using V = Value;

V like(V x, double number) { return constant(*x.graph, x.dtype(), number); }
V where_positive(V x, V a, V b) { return select(greater(x, 0), a, b); }

#define STOKER_CELL_HOT
#define STOKER_CELL_COLD
#include "graph/composites/cells.inc"

/// Builds the scan for either direction.
class Decomposer : RecurrenceDims {
 public:
  Decomposer(const Node& node, const Values& inputs) : RecurrenceDims(node), inputs_(inputs) {}

  Values forward() {
    const CellState before = carry(inputs_[kState], inputs_[kState + states() - 1]);
    CellSums totals = split_sums(walk(inputs_[kSums]));
    take_the_rest();
    for (int i = 0; i < gates(); ++i)
      totals.of[i] = totals.of[i] + matmul(dropped(before.output, i), part(weights_, i));
    const CellState after = unless_masked(
        visit_cell(cell, [&]<Cell kCell>() { return cell_forward<kCell>(functions, totals, before); }),
        before);

    Values results = finish(joined(listed(after), listed(after), {join_sums(totals)}));
    results.erase(results.begin(), results.begin() + states());
    for (int i = 0; i < states(); ++i)
      results[i] = concatenate({reshape(inputs_[kState + i], {1, batch, units}), results[i]}, 0);
    return results;
  }

  Values backward() {
    const Value none = full(*inputs_[0].graph, {inputs_[0].dtype(), {batch, units}}, 0);
    CellState g = carry(none, none);
    const CellSums totals = split_sums(walk(inputs_[kSums]));
    const CellState before{walk(slice(inputs_[kState], 0, 0, steps)),
                           walk(slice(inputs_[kState + states() - 1], 0, 0, steps))};
    const Value memory_after =
        cell == Cell::Lstm ? walk(slice(inputs_[kState + 1], 0, 1, steps)) : before.memory;
    for (int i = 0; i < state_gradients; ++i) {
      Value& total = i == 0 ? g.output : g.memory;
      total = total + walk(slice(inputs_[gradient_place() + i], 0, 1, steps));
    }
    take_the_rest();
    CellGradient found = visit_cell(
        cell, [&]<Cell kCell>() { return cell_backward<kCell>(functions, totals, before, memory_after, g); });
    for (Value& sum : found.sums.of) sum = has_mask ? select(mask_, sum, 0) : sum;
    for (int i = 0; i < gates(); ++i)
      found.before.output = found.before.output + dropped(matmul(found.sums.of[i], part(weights_, i)), i);

    Values results = finish(joined(listed(unless_masked(found.before, g)), {join_sums(found.sums)}));
    for (int i = 0; i < state_gradients; ++i)
      results[i] = results[i] + reshape(slice(inputs_[gradient_place() + i], 0, 0, 1), {batch, units});
    return results;
  }

 private:
  Value take(Value operand, Shape shape) {
    operands_.push_back(operand);
    return parameter(*body_, {operand.dtype(), std::move(shape)});
  }

  CellState carry(Value output, Value memory) {
    const Value first = take(output, output.shape());
    return {first, states() == 2 ? take(memory, memory.shape()) : first};
  }

  Value walk(Value stack) {
    ++walked_;
    return take(stack, without_axis(stack.shape(), 0));
  }

  void take_the_rest() {
    if (has_mask) mask_ = reshape(walk(inputs_[mask_place()]), {batch, 1});
    weights_ = take(inputs_[kWeights], inputs_[kWeights].shape());
    if (has_dropout) dropout_ = take(inputs_[dropout_place()], inputs_[dropout_place()].shape());
  }

  Values finish(const Values& outputs) {
    body_->outputs = ids_of(outputs);
    Node scan{.op = Op::Scan,
              .attributes = ScanAttributes{states(), walked_, steps, is_backward}.list(),
              .regions = {body_}};
    for (const Value output : outputs) {
      const bool is_carried = std::ssize(scan.results) < states();
      scan.results.push_back(
          {output.dtype(), is_carried ? output.shape() : with_new_axis(output.shape(), 0, steps)});
    }
    return add_with_results(*inputs_[0].graph, std::move(scan), operands_);
  }

  Value part(Value x, int i) const { return slice(x, 1, i * units, units); }
  Value dropped(Value x, int gate) const { return has_dropout ? x * part(dropout_, gate) : x; }
  Value join_sums(const CellSums& all) const { return concatenate({all.of, all.of + sums()}, 1); }
  Values listed(CellState state) const {
    return states() == 2 ? Values{state.output, state.memory} : Values{state.output};
  }

  CellSums split_sums(Value x) const {
    CellSums all;
    for (int i = 0; i < sums(); ++i) all.of[i] = part(x, i);
    return all;
  }

  CellState unless_masked(CellState state, CellState otherwise) const {
    if (!has_mask) return state;
    return {select(mask_, state.output, otherwise.output), select(mask_, state.memory, otherwise.memory)};
  }

  const Values& inputs_;
  std::shared_ptr<Graph> body_ = std::make_shared<Graph>();
  Values operands_;
  std::int64_t walked_ = 0;
  Value mask_, weights_, dropout_;
};

Value weight_gradient(const RecurrenceDims& dims, const Values& inputs, Value history, Value of_sums) {
  const std::int64_t units = dims.units;
  const std::int64_t rows = dims.steps * dims.batch;
  const Value before = slice(history, 0, 0, dims.steps);
  const auto product = [&](Value left, int first_gate, int gates) {
    return matmul(transpose_matrices(reshape(left, {rows, units})),
                  slice(reshape(of_sums, {rows, dims.sums() * units}), 1, first_gate * units, gates * units));
  };
  if (!dims.has_dropout) return product(before, 0, dims.gates());
  Values parts;
  for (int i = 0; i < dims.gates(); ++i)
    parts.push_back(product(before * slice(inputs[dims.dropout_place()], 1, i * units, units), i, 1));
  return concatenate(parts, 1);
}

Specs infer_recurrence(const Node& node, const Specs& inputs) {
  const ArraySpec sums{compute_dtype(inputs.at(RecurrenceDims::kSums).dtype), inputs[0].shape};
  const Shape state{sums.shape.at(1), inputs.at(RecurrenceDims::kWeights).shape.at(0)};
  const Shape each = node.op == Op::Recurrence ? with_new_axis(state, 0, sums.shape[0] + 1) : state;
  return joined(Specs(states_of(node.get(kCellKind)), {sums.dtype, each}), {sums});
}

Values decompose_recurrence(const Node& node, const Values& inputs) {
  Decomposer decomposer(node, inputs);
  return node.op == Op::Recurrence ? decomposer.forward() : decomposer.backward();
}

Values recurrence_gradients(Value node, const Values& result_gradients, const std::vector<bool>& /*wanted*/) {
  // Only a second derivative gives the sums a gradient, and the fused kernels have none.
  if (result_gradients.back()) return {};
  const RecurrenceDims dims(node.node());
  const auto result = [&](int i) {
    return add_node(Op::Result, node.node().results[i], {node}, {attr::index(i)});
  };
  const Values inputs = inputs_of(node);
  const Value weights = inputs[RecurrenceDims::kWeights];

  Values operands = inputs;
  operands[RecurrenceDims::kSums] = result(dims.states());
  operands[RecurrenceDims::kWeights] = reshape(
      transpose(reshape(weights, {dims.units, dims.gates(), dims.units}), {2, 1, 0}), weights.shape());
  for (int i = 0; i < dims.states(); ++i) {
    operands[RecurrenceDims::kState + i] = result(i);
    if (result_gradients[i] || i == 0)
      operands.push_back(result_gradients[i] ? result_gradients[i]
                                             : full(*node.graph, node.node().results[i], 0));
  }
  const Values found = add_composite(Op::RecurrenceGradient, operands, node.node().attributes);

  Values gradients{found.back(),
                   weight_gradient(dims, inputs, operands[RecurrenceDims::kState], found.back())};
  gradients.insert(gradients.end(), found.begin(), found.end() - 1);
  return gradients;
}

double recurrence_flops(const Node& node, const Specs& inputs) {
  const RecurrenceDims dims(node);
  return 2 * static_cast<double>(dims.steps * dims.batch) *
         static_cast<double>(inputs[RecurrenceDims::kWeights].size());
}

std::optional<SplitRule> shard_recurrence(const Node& node, const Specs& inputs, const SplitInput& first) {
  const RecurrenceDims dims(node);
  SplitRule rule;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const bool is_mask = dims.has_mask && i == dims.mask_place();
    rule.inputs.push_back(i == RecurrenceDims::kWeights
                              ? kWhole
                              : std::optional(first.split.on(is_mask ? 1 : rank_of(inputs[i].shape) - 2)));
  }
  for (const ArraySpec& result : node.results)
    rule.results.emplace_back(first.split.on(rank_of(result.shape) - 2));
  return rule.inputs[first.index] == first.split ? std::optional(rule) : std::nullopt;
}

}  // namespace

// They are batched by a loop, which keeps the fused kernels.
const Composite kRecurrence{.infer = infer_recurrence,
                            .decompose = decompose_recurrence,
                            .gradient = recurrence_gradients,
                            .flops = recurrence_flops,
                            .batch = loop_over,
                            .shard = shard_recurrence};

const Composite kRecurrenceGradient{.infer = infer_recurrence,
                                    .decompose = decompose_recurrence,
                                    .flops = recurrence_flops,
                                    .batch = loop_over,
                                    .shard = shard_recurrence};

RecurrenceDims::RecurrenceDims(const Node& node)
    : cell(node.get(kCellKind)),
      functions{node.get(kActivation), node.get(kGateActivation)},
      has_mask(node.get(kHasMask)),
      has_dropout(node.get(kHasDropout)),
      is_backward(node.op == Op::RecurrenceGradient),
      steps(node.results.back().shape[0]),
      batch(node.results.back().shape[1]),
      units(node.results[0].shape.back()),
      state_gradients(static_cast<int>(node.inputs.size()) - gradient_place()) {}

Attributes RecurrenceDims::attributes(Cell cell, CellFunctions functions, bool has_mask, bool has_dropout) {
  return {kCellKind(cell), kActivation(functions.activation), kGateActivation(functions.gate),
          kHasMask(has_mask), kHasDropout(has_dropout)};
}

}  // namespace stoker::ir
