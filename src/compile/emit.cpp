#include "compile/emit.h"

#include <algorithm>
#include <unordered_map>

#include "graph/shapes.h"

namespace stoker::compiler {
namespace {

using ir::kNoNode;
using ir::Node;
using ir::NodeId;
using ir::Op;

View dense_view(int storage, const ArraySpec& spec) { return {storage, spec, row_major_strides(spec.shape)}; }

class Emitter {
 public:
  Emitter(const Layout& layout, const Schedule& schedule)
      : layout_(layout),
        graph_(layout.graph),
        schedule_(schedule),
        storage_of_(graph_.size(), -1),
        must_store_(graph_.size()) {}

  Plan run() {
    bind_parameters_and_outputs();
    find_values_to_store();
    for (const Cluster& cluster : schedule_.kernels) plan_.kernels.push_back(emit_kernel(cluster));
    for (const NodeId update : schedule_.late_updates) plan_.kernels.push_back(emit_late_update(update));
    return std::move(plan_);
  }

 private:
  int add_storage(int binding, const ArraySpec& spec) {
    plan_.storages.push_back({binding, 0, static_cast<std::int64_t>(spec.bytes())});
    return static_cast<int>(plan_.storages.size()) - 1;
  }

  void bind_parameters_and_outputs() {
    int binding = 0;
    for (const NodeId id : graph_.parameters) storage_of_[id] = add_storage(binding++, graph_[id].spec);
    for (const NodeId id : layout_.fresh_outputs) storage_of_[id] = add_storage(binding++, graph_[id].spec);
    plan_.parameters = static_cast<int>(graph_.parameters.size());
    plan_.arena_binding = binding;
    for (const NodeId id : schedule_.late_updates) storage(id);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (layout_.overwrites[id] != kNoNode && storage_of_[id] < 0)
        storage_of_[id] = storage_of_[layout_.overwrites[id]];
      if (graph_[id].op == Op::Result) results_[graph_[id].inputs[0]].push_back(id);
    }
  }

  /// A value stays out of memory unless it is an output or another kernel reads it.
  void find_values_to_store() {
    std::vector<const Cluster*> home(graph_.size());
    for (const Cluster& cluster : schedule_.kernels) {
      for (const NodeId id : cluster.nodes()) {
        home[id] = &cluster;
        must_store_[id] = storage_of_[id] >= 0;
        for (const NodeId input : graph_[id].inputs) {
          const NodeId root = layout_.accesses[input].root;
          if (home[root] != &cluster) must_store_[root] = true;
        }
      }
    }
  }

  int storage(NodeId root) {
    if (storage_of_[root] < 0) storage_of_[root] = add_storage(plan_.arena_binding, graph_[root].spec);
    return storage_of_[root];
  }

  View view_of(NodeId id) {
    const Access& access = layout_.accesses[id];
    return {storage(access.root), graph_[id].spec, access.strides, access.offset};
  }

  std::vector<View> result_views(NodeId id) {
    const Node& node = graph_[id];
    if (!ir::has_results(node.op)) return {view_of(id)};
    std::vector<View> views;
    for (std::int64_t i = 0; i < std::ssize(node.results); ++i) {
      const auto& picked = results_[id];
      const auto result =
          std::ranges::find_if(picked, [&](NodeId r) { return graph_[r].get(ir::attr::index) == i; });
      const ArraySpec& spec = node.results[i];
      views.push_back(result != picked.end() ? view_of(*result)
                                             : dense_view(add_storage(plan_.arena_binding, spec), spec));
    }
    return views;
  }

  static int append(ElementProgram& program, Instruction instruction) {
    // Readers that were given copies of a cheap value may have been fused after all.
    if (const auto known = std::ranges::find(program.code, instruction); known != program.code.end())
      return static_cast<int>(known - program.code.begin());
    program.code.push_back(std::move(instruction));
    return static_cast<int>(program.code.size()) - 1;
  }

  /// The instruction that brings in `input`, which another kernel or the caller provides.
  int emit_leaf(ElementProgram& program, NodeId input, const Shape& shape) {
    const Node& root = graph_[layout_.accesses[input].root];
    if (root.op == Op::Constant)
      return append(program, {Op::Constant, root.spec.dtype, {}, root.get(ir::attr::value)});
    View view = view_of(input);
    view.strides = broadcast_strides(view.spec.shape, view.strides, shape);
    view.spec.shape = shape;
    merge_axes(view.spec.shape, view.strides);
    const auto known = std::ranges::find_if(program.code, [&](const Instruction& instruction) {
      return instruction.op == Op::Parameter && program.inputs[instruction.operands[0]] == view;
    });
    if (known != program.code.end()) return static_cast<int>(known - program.code.begin());
    program.inputs.push_back(std::move(view));
    return append(program, {Op::Parameter, root.spec.dtype, {static_cast<int>(program.inputs.size()) - 1}});
  }

  ElementProgram emit_program(const Cluster& cluster) {
    ElementProgram program{.size = graph_[cluster.elementwise[0]].spec.size(),
                           .is_prologue = cluster.has_prologue};
    std::unordered_map<NodeId, int> computed;
    for (const NodeId id : cluster.has_prologue ? cluster.elementwise : cluster.nodes()) {
      const Node& node = graph_[id];
      Instruction instruction{id == cluster.main ? Op::Result : node.op, node.spec.dtype};
      if (id != cluster.main) {
        for (const NodeId input : node.inputs) {
          const auto earlier = computed.find(layout_.accesses[input].root);
          instruction.operands.push_back(
              earlier != computed.end() ? earlier->second : emit_leaf(program, input, node.spec.shape));
        }
      }
      computed[id] = append(program, std::move(instruction));
      if (must_store_[id]) program.outputs.push_back({computed[id], view_of(id)});
    }
    return program;
  }

  Kernel emit_kernel(const Cluster& cluster) {
    Kernel kernel;
    if (cluster.main != kNoNode) {
      kernel.node = graph_[cluster.main];
      for (const NodeId input : kernel.node->inputs) {
        if (!cluster.has_prologue) kernel.inputs.push_back(view_of(input));
      }
    }
    if (cluster.elementwise.empty() || cluster.has_prologue) kernel.outputs = result_views(cluster.main);
    if (!cluster.elementwise.empty()) kernel.program = emit_program(cluster);
    for (const NodeId id : cluster.nodes()) {
      const auto& origin = graph_[id].origin;
      if (origin && std::ranges::find(kernel.origins, *origin) == kernel.origins.end())
        kernel.origins.push_back(*origin);
    }
    return kernel;
  }

  Kernel emit_late_update(NodeId update) {
    const ArraySpec& spec = graph_[update].spec;
    ElementProgram program{.size = spec.size()};
    const int copy = append(program, {Op::Copy, spec.dtype, {emit_leaf(program, update, spec.shape)}});
    program.outputs.push_back({copy, view_of(layout_.overwrites[update])});
    return {.program = std::move(program)};
  }

  const Layout& layout_;
  const ir::Graph& graph_;
  const Schedule& schedule_;
  Plan plan_;
  std::vector<int> storage_of_;
  std::vector<bool> must_store_;
  std::unordered_map<NodeId, std::vector<NodeId>> results_;
};

}  // namespace

Plan emit(const Layout& layout, const Schedule& schedule) { return Emitter(layout, schedule).run(); }

}  // namespace stoker::compiler
