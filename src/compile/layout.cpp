#include "compile/layout.h"

#include <unordered_map>
#include <unordered_set>

#include "compile/cluster.h"
#include "graph/shapes.h"

namespace stoker::compiler {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

bool is_whole_root(const Layout& layout, NodeId id) {
  const Access& access = layout.accesses[id];
  const ArraySpec& spec = layout.graph[id].spec;
  return access.offset == 0 && spec.size() == layout.graph[access.root].spec.size() &&
         is_row_major(spec.shape, access.strides);
}

class LayoutBuilder {
 public:
  NodeId add(Node node) {
    if (ir::is_view(node.op)) return add_view(std::move(node));
    if (node.op == Op::Scatter && root_op(node.inputs[0]) == Op::Constant)
      node.inputs[0] = one_value_of(node.inputs[0]);
    if (ir::is_elementwise(node.op)) {
      for (NodeId& input : node.inputs) input = with_long_rows(input, node.spec.shape);
    } else if (node.op != Op::Result) {
      for (NodeId& input : node.inputs) {
        if (!strides_do(node.op, input)) input = shared_copy(input);
      }
    }
    layout_.accesses.push_back({layout_.graph.size(), 0, row_major_strides(node.spec.shape)});
    return layout_.graph.add(std::move(node));
  }

  /// A root that can be written straight into the storage of one output.
  NodeId root_for_output(NodeId id, bool in_place) {
    const Op op = root_op(id);
    const bool fits = in_place ? ir::is_elementwise(op) : op != Op::Parameter && op != Op::Constant;
    const NodeId root = layout_.accesses[id].root;
    return fits && is_whole_root(layout_, id) && output_roots_.insert(root).second ? root : copy(id);
  }

  Layout& layout() { return layout_; }

 private:
  Op root_op(NodeId id) const { return layout_.graph[layout_.accesses[id].root].op; }

  /// Whether `reader` can take `input` where it lies.
  bool strides_do(Op reader, NodeId input) const {
    const Shape& shape = layout_.graph[input].spec.shape;
    const Strides& strides = layout_.accesses[input].strides;
    if (root_op(input) == Op::Constant) return false;
    if (reader == Op::Matmul) return true;
    if (reader == Op::Fold || reader == Op::ArgFold || reader == Op::Window)
      return shape.back() == 1 || strides.back() == 1;
    return is_row_major(shape, strides);
  }

  /// An embedding's gradient starts from zeros as large as its table, which need not be stored.
  NodeId one_value_of(NodeId uniform) {
    const NodeId root = layout_.accesses[uniform].root;
    return add({.op = Op::Broadcast, .spec = {layout_.graph[root].spec.dtype, {1, 1, 1}}, .inputs = {root}});
  }

  /// An operand that repeats only along some of the short last axes, as a group's mean does, is written out
  /// along all of them. That is little, and lets it be read a vector at a time.
  NodeId with_long_rows(NodeId operand, const Shape& shape) {
    constexpr std::int64_t kLongRow = 16;
    constexpr std::int64_t kWorthACopy = 1 << 14;
    if (layout_.graph[operand].spec.size() == 1 || element_count(shape) < kWorthACopy) return operand;
    const Node& node = layout_.graph[operand];
    const Strides strides = broadcast_strides(node.spec.shape, layout_.accesses[operand].strides, shape);
    Shape rows = shape;
    Strides steps = strides;
    merge_axes(rows, steps);
    if (rows.size() < 3 || rows.back() >= kLongRow || steps.back() != 0 || steps.end()[-3] != 0 ||
        rows.end()[-3] < kLongRow)
      return operand;
    NodeId small = add(
        {.op = Op::Broadcast, .spec = {node.spec.dtype, shape}, .inputs = {operand}, .origin = node.origin});
    for (int axis = 0; axis < rank_of(shape); ++axis) {
      if (strides[axis] != 0 || split_at(shape, axis).inner < rows.back()) continue;
      small = add({.op = Op::Slice,
                   .spec = {node.spec.dtype, with_extent(layout_.graph[small].spec.shape, axis, 1)},
                   .inputs = {small},
                   .attributes = {ir::attr::axis(axis), ir::attr::start(0), ir::attr::step(1)},
                   .origin = node.origin});
    }
    return add({.op = Op::Broadcast,
                .spec = {node.spec.dtype, shape},
                .inputs = {copy(small)},
                .origin = node.origin});
  }

  NodeId copy(NodeId id) {
    const Node& source = layout_.graph[id];
    return add({.op = Op::Copy, .spec = source.spec, .inputs = {id}, .origin = source.origin});
  }

  NodeId shared_copy(NodeId id) {
    const auto [entry, is_new] = copies_.try_emplace(id);
    if (is_new) entry->second = copy(id);
    return entry->second;
  }

  NodeId add_view(Node node) {
    // Windows repeat their elements, so a copy that their reader needs is cheaper made before them.
    if (node.op == Op::Window && !strides_do(node.op, node.inputs[0]))
      node.inputs[0] = shared_copy(node.inputs[0]);
    const Shape& from = layout_.graph[node.inputs[0]].spec.shape;
    Access access = layout_.accesses[node.inputs[0]];
    if (node.op == Op::Reshape) {
      std::optional<Strides> strides = reshaped_strides(from, access.strides, node.spec.shape);
      if (!strides) {
        node.inputs[0] = shared_copy(node.inputs[0]);
        return add_view(std::move(node));
      }
      access.strides = std::move(*strides);
    } else if (node.op == Op::Transpose) {
      const Strides before = access.strides;
      for (std::size_t axis = 0; axis < before.size(); ++axis)
        access.strides[axis] = before[node.get(ir::attr::permutation)[axis]];
    } else if (node.op == Op::Broadcast) {
      access.strides = broadcast_strides(from, access.strides, node.spec.shape);
    } else if (node.op == Op::Window) {
      const std::int64_t stride = access.strides[node.axis()];
      access.strides[node.axis()] = stride * node.get(ir::attr::dilation);
      access.strides = with_new_axis(access.strides, node.axis(), stride * node.get(ir::attr::stride));
    } else {
      access.offset += node.get(ir::attr::start) * access.strides[node.axis()];
      access.strides[node.axis()] *= node.get(ir::attr::step);
    }
    layout_.accesses.push_back(std::move(access));
    return layout_.graph.add(std::move(node));
  }

  Layout layout_;
  std::unordered_map<NodeId, NodeId> copies_;
  std::unordered_set<NodeId> output_roots_;
};

}  // namespace

bool Layout::reads_in_step(NodeId consumer, NodeId input) const {
  const Node& reader = graph[consumer];
  return (ir::is_elementwise(reader.op) ? reader.spec.size() == graph[input].spec.size()
                                        : takes_prologue(graph, reader)) &&
         is_whole_root(*this, input);
}

Layout lay_out(const ir::Graph& graph, const std::vector<int>& updated) {
  LayoutBuilder builder;
  std::vector<NodeId> copies;
  for (Node node : graph.nodes) {
    for (NodeId& input : node.inputs) input = copies[input];
    copies.push_back(builder.add(std::move(node)));
  }

  Layout& layout = builder.layout();
  const std::size_t fresh = graph.outputs.size() - updated.size();
  std::vector<std::pair<NodeId, NodeId>> overwrites;
  for (std::size_t i = 0; i < updated.size(); ++i) {
    const NodeId value = copies[graph.outputs[fresh + i]];
    const NodeId parameter = layout.graph.parameters[updated[i]];
    if (value != parameter) overwrites.emplace_back(builder.root_for_output(value, true), parameter);
  }
  for (std::size_t i = 0; i < fresh; ++i) {
    layout.fresh_outputs.push_back(builder.root_for_output(copies[graph.outputs[i]], false));
  }
  layout.overwrites.assign(layout.graph.size(), ir::kNoNode);
  for (const auto& [root, parameter] : overwrites) layout.overwrites[root] = parameter;
  return std::move(layout);
}

}  // namespace stoker::compiler
