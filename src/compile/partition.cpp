#include "compile/partition.h"

#include <algorithm>
#include <map>

#include "compile/simplify.h"
#include "graph/composite.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "graph/windows.h"

namespace stoker::compiler {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::Value;
using ir::Values;

/// How far back a share is computed, in place of being cut from the whole.
constexpr int kDeepestRecomputation = 48;

/// What one replica holds of a node.
struct Shard {
  Value value;
  std::optional<Split> split;
  bool is_partial = false;

  bool is_whole() const { return !split && !is_partial; }
};

bool is_costly(const Graph& graph, const Node& node) {
  if (node.op == Op::Matmul || ir::has_results(node.op)) return true;
  if (!ir::is_composite(node.op)) return false;
  const Graph parts = ir::decomposition_of(node, graph.input_specs(node));
  return std::ranges::any_of(parts.nodes,
                             [&](const Node& part) { return part.op == Op::Fold || is_costly(parts, part); });
}

class Partitioner {
 public:
  Partitioner(const Graph& source, const Share& share, bool is_region)
      : source_(source),
        share_(share),
        is_region_(is_region),
        shards_(source.size()),
        wholes_(source.size()) {}

  /// `forms` say how the first parameters are held.
  void run(const std::vector<Shard>& forms) {
    for (NodeId id = 0; id < source_.size(); ++id) {
      const Node& node = source_[id];
      graph().current_origin = node.origin;
      if (node.op == Op::Parameter) {
        const std::size_t number = graph().parameters.size();
        shards_[id] = number < forms.size() ? forms[number] : Shard{};
        shards_[id].value = ir::parameter(graph(), own_spec(node.spec, shards_[id].split));
        // A single row has no axis that later nodes could be seen to keep.
        if (share_.rows == 1) shards_[id] = {whole(id)};
      } else if (node.op == Op::Result) {
        shards_[id] = results_.at(node.inputs[0])[node.get(ir::attr::index)];
      } else if (std::vector<Shard> found = compute(id); ir::has_results(node.op)) {
        results_[id] = std::move(found);
      } else {
        shards_[id] = found[0];
      }
    }
  }

  Partition finish() && {
    graph().outputs = ir::ids_of(checks_);
    for (const NodeId output : source_.outputs) graph().outputs.push_back(whole(output).id);
    return std::move(result_);
  }

 private:
  Graph& graph() { return result_.graph; }

  ArraySpec own_spec(ArraySpec spec, const std::optional<Split>& split) const {
    if (split) spec.shape[split->axis] = share_.own_extent(spec.shape[split->axis]);
    return spec;
  }

  /// The whole array as (before, rows, after).
  Shape around_rows(NodeId id, const Split& split) const {
    const AxisSplit axes = split_at(source_[id].spec.shape, split.axis);
    return {axes.outer * split.before, share_.rows, split.after * axes.inner};
  }

  Value sum_over_replicas(Value partial) {
    const Value sum = ir::unary(Op::Copy, ir::widened(partial));
    result_.sums.push_back(sum.id);
    return ir::cast(sum, partial.dtype());
  }

  /// Each replica's `part` in its place among zeros, summed.
  Value gathered(Value part, const Shape& shape, std::int64_t place) {
    return sum_over_replicas(ir::pad(part, shape, {0, place, 0}));
  }

  Value whole(NodeId id) {
    const Shard& shard = shards_[id];
    if (shard.is_whole()) return shard.value;
    if (wholes_[id]) return wholes_[id];
    if (shard.is_partial) return wholes_[id] = sum_over_replicas(shard.value);
    const Shape shape = around_rows(id, *shard.split);
    const Value part = ir::reshape(shard.value, with_extent(shape, 1, share_.count()));
    return wholes_[id] = ir::reshape(gathered(part, shape, share_.first()), source_[id].spec.shape);
  }

  Value part(NodeId id, const std::optional<Split>& split, int depth = 0) {
    if (!split) return whole(id);
    if (shards_[id].split == split) return shards_[id].value;
    const std::tuple key(id, split->axis, split->before, split->after);
    if (const auto known = parts_.find(key); known != parts_.end()) return known->second;
    const Value computed = shards_[id].is_whole() && depth < kDeepestRecomputation
                               ? compute_own_rows(id, *split, depth)
                               : Value{};
    return parts_[key] = computed ? computed : cut(id, whole(id), *split);
  }

  Value cut(NodeId id, Value whole, const Split& split) const {
    const Value rows =
        ir::slice(ir::reshape(whole, around_rows(id, split)), 1, share_.first(), share_.count());
    return ir::reshape(rows, own_spec(source_[id].spec, split).shape);
  }

  /// Computes only this replica's rows of an array that all could compute whole, such as a dropout mask.
  Value compute_own_rows(NodeId id, const Split& split, int depth) {
    const Node& node = source_[id];
    const ArraySpec spec = own_spec(node.spec, split);
    if (node.op == Op::Iota && is_integer(spec.dtype)) {
      const Shape shape = around_rows(id, split);
      const auto stride = static_cast<double>(shape[2]);
      const Value within = ir::iota(graph(), {spec.dtype, {1, share_.count() * shape[2]}}) +
                           static_cast<double>(share_.first()) * stride;
      if (shape[0] == 1) return ir::reshape(within, spec.shape);
      return ir::reshape(
          ir::iota(graph(), {spec.dtype, {shape[0], 1}}) * (static_cast<double>(share_.rows) * stride) +
              within,
          spec.shape);
    }
    if (node.op == Op::Reshape) {
      const auto before = reshaped(split, node.spec.shape, source_[node.inputs[0]].spec.shape);
      return before ? ir::reshape(part(node.inputs[0], before, depth + 1), spec.shape) : Value{};
    }
    if (node.op == Op::Iota || (!ir::is_elementwise(node.op) && node.op != Op::Broadcast)) return {};
    Values inputs;
    for (const NodeId input : node.inputs)
      inputs.push_back(part(input, of_operand(split, node.spec.shape, source_[input].spec.shape), depth + 1));
    return ir::add_node(node.op, spec, inputs, node.attributes);
  }

  /// Partial sums that add up to the node.
  Value as_partial_sum(NodeId id) {
    if (shards_[id].is_partial) return shards_[id].value;
    return ir::select(ir::constant(graph(), DType::Bool, share_.part == 0 ? 1 : 0), whole(id), 0);
  }

  Values add(Node node, const Values& inputs) {
    return ir::add_with_results(graph(), std::move(node), inputs);
  }

  std::vector<Shard> compute(NodeId id) {
    const Node& node = source_[id];
    if (keeps_partial_sums(node)) {
      Values inputs;
      for (const NodeId input : node.inputs)
        inputs.push_back(node.op == Op::Add ? as_partial_sum(input) : shards_[input].value);
      return {{.value = add(node, inputs)[0], .is_partial = true}};
    }
    Splits given;
    for (const NodeId input : node.inputs) given.push_back(shards_[input].split);
    const auto leader = std::ranges::find_if(given, [](const auto& split) { return split.has_value(); });
    if (leader == given.end()) {
      // Noise for each row, as a generator takes.
      const bool is_noise = node.op == Op::Threefry && share_.rows > 1 && rank_of(node.spec.shape) > 1 &&
                            node.spec.shape[0] == share_.rows && node.spec.size() > 0;
      return is_noise ? std::vector<Shard>{{compute_own_rows(id, {}, 0), Split{}}}
                      : compute_whole(id, std::nullopt);
    }
    if (const auto rule = rule_for(source_, node, given, share_)) return follow(node, *rule);
    if (node.op == Op::CheckIndex) return {check(node)};
    if (node.op == Op::Reduce && node.spec.size() > 0) return {{combine_over_replicas(node)}};
    if (std::vector<Shard> results = node.op == Op::Scan ? scan(node) : std::vector<Shard>{};
        !results.empty())
      return results;
    if (is_costly(source_, node)) {
      const bool has_layer = node.origin && !node.origin->layer.empty();
      result_.repeated.push_back(
          text(node.call ? node.label : ir::name_of(node.op), has_layer ? " in " + node.origin->layer : ""));
    }
    return compute_whole(id, *leader);
  }

  /// Whether the node is linear in partial sums, so that the sum can wait until after it.
  bool keeps_partial_sums(const Node& node) const {
    const auto is_partial = [&](NodeId input) { return shards_[input].is_partial; };
    const auto is_split = [&](NodeId input) { return shards_[input].split.has_value(); };
    switch (node.op) {
      case Op::Reshape:
      case Op::Transpose:
      case Op::Concatenate: return std::ranges::all_of(node.inputs, is_partial);
      case Op::Reduce: return is_partial(node.inputs[0]) && node.combine() == ir::Combine::Sum;
      case Op::Pad:
        return is_partial(node.inputs[0]) && shards_[node.inputs[1]].is_whole() &&
               ir::uniform_value(shards_[node.inputs[1]].value) == 0;
      // A loop's running sums start out whole.
      case Op::Add:
        return is_region_ ? std::ranges::any_of(node.inputs, is_partial) &&
                                std::ranges::none_of(node.inputs, is_split)
                          : std::ranges::all_of(node.inputs, is_partial);
      case Op::Cast: return is_region_ && is_partial(node.inputs[0]) && is_float(node.spec.dtype);
      default: return false;
    }
  }

  std::vector<Shard> follow(Node node, const SplitRule& rule) {
    Values inputs;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      inputs.push_back(part(node.inputs[i], rule.inputs[i]));
    if (rule.attributes) node.attributes = *rule.attributes;
    auto result_split = rule.results.begin();
    for (ArraySpec& spec : node.result_specs()) spec = own_spec(spec, *result_split++);
    std::vector<Shard> results;
    for (const Value value : add(std::move(node), inputs)) {
      const std::optional<Split>& split = rule.results[results.size()];
      results.push_back({value, split, !split});
    }
    return results;
  }

  /// The result is split again where it still has the rows, so that what follows is shared.
  std::vector<Shard> compute_whole(NodeId id, const std::optional<Split>& earlier) {
    const Node& node = source_[id];
    Values inputs;
    for (const NodeId input : node.inputs) inputs.push_back(whole(input));
    std::vector<Shard> results;
    for (const Value value : add(node, inputs)) results.push_back({value});
    if (!earlier || ir::has_results(node.op) || earlier->axis >= rank_of(node.spec.shape) ||
        node.spec.size() == 0)
      return results;
    const std::int64_t extent = node.spec.shape[earlier->axis];
    if (extent % (share_.rows * earlier->after) != 0) return results;
    const Split split{earlier->axis, extent / (share_.rows * earlier->after), earlier->after};
    wholes_[id] = results[0].value;
    return {{cut(id, wholes_[id], split), split}};
  }

  /// Every replica checks all the rows, so all stop at the same step, before any has written. No work waits
  /// for that.
  Shard check(const Node& node) {
    const Shard& own = shards_[node.inputs[0]];
    checks_.push_back(add(node, {whole(node.inputs[0])})[0]);
    const Value indices = ir::cast(own.value, DType::Int32);
    return {ir::maximum(ir::minimum(indices, static_cast<double>(node.get(ir::attr::high) - 1)),
                        static_cast<double>(node.get(ir::attr::low))),
            own.split};
  }

  /// A maximum, a minimum or a product over the rows.
  Value combine_over_replicas(const Node& node) {
    const Value own = ir::reshape(add(node, {shards_[node.inputs[0]].value})[0], {1, 1, node.spec.size()});
    const std::int64_t busy = std::min<std::int64_t>(share_.parts, share_.rows);
    const Value all = gathered(own, {1, busy, node.spec.size()}, share_.is_idle() ? 0 : share_.part);
    return ir::reshape(ir::reduce(all, {1}, node.combine()), node.spec.shape);
  }

  /// Empty if the body combines rows, other than in a running sum.
  std::vector<Shard> scan(const Node& node) {
    const ir::ScanAttributes loop = ir::ScanAttributes::of(node);
    const Graph body = lower_for_splitting(*node.regions[0]);
    std::vector<Shard> forms;
    for (std::int64_t i = 0; i < std::ssize(node.inputs); ++i) {
      std::optional<Split>& split = forms.emplace_back(Shard{.split = shards_[node.inputs[i]].split}).split;
      if (split && i >= loop.carried && i < loop.carried + loop.sliced && split->axis-- == 0) return {};
    }
    // What is carried may start out whole, as zeros do, and take the form that the body gives it.
    for (;;) {
      Partitioner inner(body, share_, true);
      inner.run(forms);
      bool has_changed = false;
      for (std::int64_t i = 0; i < loop.carried; ++i) {
        if (!forms[i].is_whole() || inner.shards_[body.outputs[i]].is_whole()) continue;
        forms[i] = inner.shards_[body.outputs[i]];
        has_changed = true;
      }
      if (!has_changed) return add_scan(node, inner, forms);
    }
  }

  std::vector<Shard> add_scan(Node node, Partitioner& body, const std::vector<Shard>& forms) {
    const auto carried = static_cast<std::size_t>(node.get(ir::attr::carried));
    std::vector<Shard> results;
    for (const NodeId output : body.source_.outputs) {
      const bool is_carried = results.size() < carried;
      Shard& form = results.emplace_back(is_carried ? forms[results.size()] : body.shards_[output]);
      body.graph().outputs.push_back(
          (form.is_partial ? body.as_partial_sum(output) : body.part(output, form.split)).id);
      if (form.split && !is_carried) ++form.split->axis;
    }
    if (!body.result_.sums.empty()) return {};

    Values inputs;
    for (const NodeId input : node.inputs) {
      const Shard& form =
          inputs.size() < carried ? forms[inputs.size()] : Shard{.split = shards_[input].split};
      inputs.push_back(form.is_partial ? as_partial_sum(input) : part(input, form.split));
    }
    for (std::size_t i = 0; i < results.size(); ++i)
      node.results[i] = own_spec(node.results[i], results[i].split);
    node.regions = {std::make_shared<const Graph>(std::move(body.graph()))};
    const Values values = add(std::move(node), inputs);
    for (std::size_t i = 0; i < results.size(); ++i) results[i].value = values[i];
    return results;
  }

  const Graph& source_;
  Share share_;
  bool is_region_;
  Partition result_;
  std::vector<Shard> shards_;
  Values wholes_;
  std::map<NodeId, std::vector<Shard>> results_;
  std::map<std::tuple<NodeId, int, std::int64_t, std::int64_t>, Value> parts_;
  Values checks_;
};

}  // namespace

Partition partition(const Graph& graph, const std::vector<bool>& is_batch, const Share& share) {
  std::vector<Shard> forms;
  for (const bool has_rows : is_batch)
    forms.push_back({.split = has_rows ? std::optional(Split{}) : std::nullopt});
  const Graph source = lower_for_splitting(graph);
  Partitioner partitioner(source, share, false);
  partitioner.run(forms);
  return std::move(partitioner).finish();
}

}  // namespace stoker::compiler
