#include "compile/simplify.h"

#include <algorithm>
#include <unordered_map>

#include "compile/carried.h"
#include "compile/rewrite.h"
#include "graph/composite.h"
#include "graph/composites/sparse_rows.h"
#include "graph/convert.h"
#include "graph/sparse_convolution.h"
#include "graph/sparse_products.h"
#include "graph/winograd.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;
using ir::Values;

Value reshaped_once(Value x, const Shape& shape) {
  return ir::reshape(x.node().op == Op::Reshape ? x.input(0) : x, shape);
}

/// The part of a concatenation that a slice picks out again, if it does.
Value part_picked(const Node& slice, Value x) {
  if (x.node().op != Op::Concatenate || x.node().axis() != slice.axis() || slice.get(ir::attr::step) != 1)
    return {};
  std::int64_t start = 0;
  for (const Value part : ir::inputs_of(x)) {
    if (start == slice.get(ir::attr::start) && part.spec() == slice.spec) return part;
    start += part.shape()[slice.axis()];
  }
  return {};
}

Value apply_identities(const Node& node, const Values& inputs) {
  const Value x = inputs[0];
  const auto as_result = [&](Value v) { return ir::broadcast(v, node.spec.shape); };
  switch (node.op) {
    case Op::Copy: return node.attributes.contains(ir::attr::barrier) ? Value{} : x;
    case Op::StopGradient: return x;
    case Op::Reshape: return x.node().op == Op::Reshape ? ir::reshape(x.input(0), node.spec.shape) : Value{};
    case Op::Transpose: {
      Axes moved = node.get(ir::attr::permutation);
      std::erase_if(moved, [&](int axis) { return x.shape()[axis] == 1; });
      return std::ranges::is_sorted(moved) ? reshaped_once(x, node.spec.shape) : Value{};
    }
    case Op::Slice: return part_picked(node, x);
    case Op::Broadcast: return x.size() == node.spec.size() ? ir::reshape(x, node.spec.shape) : Value{};
    case Op::Multiply:
      if (ir::uniform_value(x) == 1) return as_result(inputs[1]);
      [[fallthrough]];
    case Op::Divide: return ir::uniform_value(inputs[1]) == 1 ? as_result(x) : Value{};
    case Op::Power:
      return x.dtype() == DType::Float32 && ir::uniform_value(inputs[1]) == 2 ? as_result(ir::square(x))
                                                                              : Value{};
    case Op::Select: {
      const std::optional<double> condition = ir::uniform_value(x);
      return condition ? as_result(inputs[*condition != 0 ? 1 : 2]) : Value{};
    }
    default: return {};
  }
}

/// Points every use of a node at the first node that computes the same.
void share_equal_nodes(Graph& graph) {
  std::unordered_map<std::string, NodeId> first_with_key;
  std::vector<NodeId> first(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node& node = graph.nodes[id];
    for (NodeId& input : node.inputs) input = first[input];
    const bool is_unique = node.op == Op::Parameter || node.op == Op::Opaque;
    first[id] = is_unique ? id : first_with_key.try_emplace(ir::structural_key(node), id).first->second;
  }
  for (NodeId& output : graph.outputs) output = first[output];
}

/// Whether running all of a cond's branches costs no more than a few passes over their operands.
bool is_cheap_choice(const Node& node) {
  const auto is_cheap = [](const Node& inner) {
    return inner.op <= Op::Constant || inner.op == Op::Reduce || inner.op == Op::Concatenate ||
           inner.op == Op::Result || is_cheap_choice(inner);
  };
  return node.op == Op::Cond && std::ranges::all_of(node.regions, [&](const auto& branch) {
           return std::ranges::all_of(branch->nodes, is_cheap);
         });
}

/// A cond's results, selected from those of all its branches. That fuses, and no host has to steer it.
Values select_among_branches(Value cond) {
  const Values inputs = ir::inputs_of(cond);
  Values results;
  double number = 0;
  for (const auto& branch : cond.node().regions) {
    const Values found = ir::inline_graph(*cond.graph, *branch, {inputs.begin() + 1, inputs.end()});
    if (number == 0) results = found;
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (found[i].id != results[i].id)
        results[i] = ir::select(ir::greater_equal(inputs[0], number), found[i], results[i]);
    }
    ++number;
  }
  return results;
}

/// Casts underneath transposes and broadcasts, so that a product and its gradients share one wide copy.
Value widened_under_views(Value x) {
  const Node& view = x.node();
  if (view.op != Op::Transpose && view.op != Op::Broadcast) return ir::widened(x);
  const Value wide = widened_under_views(x.input(0));
  return ir::add_node(view.op, {wide.dtype(), x.shape()}, {wide}, view.attributes);
}

/// Float32 sums 1,024 such products exactly, and has the fast kernels.
Value int8_product_in_floats(Value a, Value b) {
  constexpr std::int64_t kExactDepth = 1024;
  const int last = a.rank() - 1;
  Value total;
  for (std::int64_t k = 0; k < a.shape().back(); k += kExactDepth) {
    const std::int64_t depth = std::min(kExactDepth, a.shape().back() - k);
    const Value part = ir::cast(ir::matmul(ir::cast(ir::slice(a, last, k, depth), DType::Float32),
                                           ir::cast(ir::slice(b, last - 1, k, depth), DType::Float32)),
                                DType::Int32);
    total = total ? total + part : part;
  }
  return total;
}

/// For a backend that does not take its narrow operands.
Value widened_product(const Node& node, const Values& inputs) {
  if (inputs[0].dtype() == DType::Int8 && inputs[0].rank() == inputs[1].rank() && inputs[0].size() > 0)
    return int8_product_in_floats(inputs[0], inputs[1]);
  return ir::add_node(node.op, node.spec, {widened_under_views(inputs[0]), widened_under_views(inputs[1])},
                      node.attributes);
}

bool multiplies(const Options& options, DType dtype) {
  return !is_narrow_number(dtype) || (options.multiplies && options.multiplies(dtype));
}

/// As a graph network does, with `take` and then `segment_sum`.
bool gathers_its_updates(const Node& node, const Values& inputs) {
  return inputs.size() == 3 && ir::sums_rows(node, inputs[1].spec()) && inputs[2].node().op == Op::Gather &&
         inputs[2].input(1).spec() == inputs[1].spec();
}

/// What takes the place of a composite's results. Nothing, if the backend takes it as it is.
Values lower_composite(const Node& node, const Values& inputs, const Options& options) {
  const auto is_claimed = [&](const Values& operands) {
    return options.claims && options.claims(node, ir::specs_of(operands));
  };
  if (is_claimed(inputs)) return {};
  if (const Value sums = ir::as_row_sums(node, inputs)) return {sums};
  const ir::Composite& definition = ir::definition_of(node.op);
  const Values wide = ir::widened_operands(inputs);
  if (ir::ids_of(wide) != ir::ids_of(inputs) && is_claimed(wide))
    return ir::add_composite(node.op, wide, node.attributes);
  const bool stays_narrow = definition.keeps_narrow_operands && multiplies(options, inputs[0].dtype());
  const bool is_narrow = stays_narrow && is_narrow_number(inputs[0].dtype());
  if (const Value sparse = options.abilities.sparse_convolutions && !is_narrow
                               ? ir::as_sparse_convolution(node, wide)
                               : Value{})
    return {sparse};
  if (const int tile = options.abilities.winograd && !is_narrow ? ir::winograd_tile(node, wide) : 0)
    return {ir::as_winograd_convolution(node, wide, tile)};
  return definition.decompose(node, stays_narrow ? inputs : wide);
}

/// A pass of its own, so that rows which only products read are dead before they would be made dense.
std::optional<Graph> with_sparse_products(const Graph& graph, const Options& options) {
  if (!options.optimize || std::ranges::count(graph.nodes, Op::SparseToDense, &Node::op) == 0)
    return std::nullopt;
  return rewrite(graph, ir::as_sparse_product);
}

}  // namespace

Graph lower(const Graph& graph, const Options& options) {
  bool has_changed = false;
  std::unordered_map<NodeId, Values> replaced;
  const auto lowered = [&](const Node& node, const Values& inputs) -> Value {
    if (ir::is_composite(node.op) && !ir::has_results(node.op)) {
      const Values results = lower_composite(node, inputs, options);
      return results.empty() ? Value{} : results[0];
    }
    if (node.op == Op::Matmul && !multiplies(options, inputs[0].dtype()))
      return widened_product(node, inputs);
    if (options.abilities.sums_rows && gathers_its_updates(node, inputs))
      return ir::add_node(node.op, node.spec, {inputs[0], inputs[1], inputs[2].input(0), inputs[2].input(1)},
                          node.attributes);
    if (node.op == Op::Rsqrt) return 1 / ir::sqrt(inputs[0]);  // which fuse, and have SIMD forms
    if (node.op != Op::Result) return {};
    const Value whole = inputs[0];
    const std::int64_t index = node.get(ir::attr::index);
    if (whole.node().op == Op::Custom) return whole.input(index);
    const auto [results, is_new] = replaced.try_emplace(whole.id);
    if (is_new && ir::is_composite(whole.node().op))
      results->second = lower_composite(whole.node(), ir::inputs_of(whole), options);
    if (is_new && options.optimize && is_cheap_choice(whole.node()))
      results->second = select_among_branches(whole);
    if (is_new && options.optimize && is_loop(whole.node().op)) results->second = carry_parts(whole);
    return results->second.empty() ? Value{} : results->second[index];
  };
  const std::optional<Graph> sparse = with_sparse_products(graph, options);
  Graph result = rewrite(sparse ? *sparse : graph, [&](const Node& node, const Values& inputs) {
    const Value replacement = lowered(node, inputs);
    has_changed |= static_cast<bool>(replacement);
    return replacement || !options.optimize ? replacement : apply_identities(node, inputs);
  });
  if (has_changed) return lower(result, options);
  return result;
}

Graph with_identities(const Graph& graph) { return rewrite(graph, apply_identities); }

Graph lower_for_splitting(const Graph& graph) {
  const auto has_rule = [](const Node& node, const ir::Specs&) {
    return ir::definition_of(node.op).shard != nullptr;
  };
  return lower(graph, {.claims = has_rule, .multiplies = [](DType) { return true; }});
}

Graph simplify(Graph graph, bool optimize, bool keeps_barriers) {
  if (optimize) share_equal_nodes(graph);
  return rewrite(graph, [&](const Node& node, const Values& inputs) {
    return optimize && !keeps_barriers && node.op == Op::Copy ? inputs[0] : Value{};
  });
}

}  // namespace stoker::compiler
