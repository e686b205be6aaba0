#include "compile/verify.h"

#include <algorithm>
#include <map>

#include "graph/print.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "stoker/error.h"

namespace stoker::compiler {
namespace {

void require_of(const Layout& layout, ir::NodeId id, bool holds, std::string_view rule) {
  if (!holds) throw Error(text("%", id, " = ", ir::node_text(layout.graph[id]), ": ", rule));
}

bool lies_within(const Shape& shape, const Strides& strides, std::int64_t offset, std::int64_t elements) {
  if (strides.size() != shape.size()) return false;
  std::int64_t lowest = offset;
  std::int64_t highest = offset;
  for (std::size_t i = 0; i < shape.size(); ++i)
    (strides[i] < 0 ? lowest : highest) += (shape[i] - 1) * strides[i];
  return element_count(shape) == 0 || (lowest >= 0 && highest < elements);
}

/// The node whose kernel writes `id`, or the parameter or constant that holds it.
ir::NodeId producer_of(const Layout& layout, ir::NodeId id) {
  const ir::NodeId root = layout.accesses[id].root;
  return layout.graph[root].op == ir::Op::Result ? layout.graph[root].inputs[0] : root;
}

/// Which storages hold their values, as a plan's kernels run.
class Liveness {
 public:
  explicit Liveness(const Plan& plan) : plan_(plan), is_resident_(plan.storages.size()) {}

  bool holds(int storage) const {
    return is_resident_[storage] || plan_.storages[storage].binding < plan_.parameters;
  }

  void write(int storage) {
    const auto [binding, offset, bytes] = plan_.storages[storage];
    if (binding == plan_.arena_binding && bytes > 0) {
      for (auto other = by_end_.upper_bound(offset);
           other != by_end_.end() && plan_.storages[other->second].offset < offset + bytes;
           other = by_end_.erase(other))
        is_resident_[other->second] = false;
      by_end_[offset + bytes] = storage;
    }
    is_resident_[storage] = true;
  }

 private:
  const Plan& plan_;
  std::vector<bool> is_resident_;
  std::map<std::int64_t, int> by_end_;  // those in the arena
};

}  // namespace

void verify(const Layout& layout) {
  const ir::Graph& graph = layout.graph;
  ir::verify(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ArraySpec& spec = graph[id].spec;
    const auto& [root, offset, strides] = layout.accesses[id];
    require_of(layout, id,
               graph[root].spec.dtype == spec.dtype &&
                   lies_within(spec.shape, strides, offset, graph[root].spec.size()),
               "it lies outside its root");
    const ir::NodeId parameter = layout.overwrites[id];
    require_of(layout, id,
               parameter == ir::kNoNode ||
                   (graph[parameter].spec.dtype == spec.dtype && graph[parameter].spec.size() == spec.size()),
               "it is unlike the parameter that it overwrites");
  }
}

void verify(const Layout& layout, const std::vector<Cluster>& clusters) {
  const ir::Graph& graph = layout.graph;
  std::vector<bool> is_done(graph.size());
  for (ir::NodeId id = 0; id < graph.size(); ++id) is_done[id] = !needs_kernel(graph[id].op);
  for (const Cluster& cluster : clusters) {
    const std::vector<ir::NodeId> nodes = cluster.nodes();
    for (const ir::NodeId id : nodes) {
      require_of(layout, id, !is_done[id], "it is computed twice");
      for (const ir::NodeId input : graph[id].inputs) {
        const ir::NodeId producer = producer_of(layout, input);
        require_of(layout, id, is_done[producer], "it runs before an input");
        require_of(layout, id, std::ranges::count(nodes, producer) == 0 || layout.reads_in_step(id, input),
                   "it is fused with an input that it does not read position for position");
      }
      is_done[id] = true;
    }
  }
  for (ir::NodeId id = 0; id < graph.size(); ++id)
    require_of(layout, id, is_done[id], "it is never computed");
}

void verify(const Layout& layout, const Schedule& schedule) {
  verify(layout, schedule.kernels);
  const ir::Graph& graph = layout.graph;
  std::vector<bool> is_overwritten(graph.size());
  bool has_written = false;
  for (const Cluster& kernel : schedule.kernels) {
    for (const ir::NodeId id : kernel.nodes()) {
      require_of(layout, id, !has_written || !can_fail(graph[id]),
                 "it can fail after a parameter is overwritten");
      for (const ir::NodeId input : graph[id].inputs)
        require_of(layout, id, !is_overwritten[producer_of(layout, input)],
                   "it reads a parameter that is overwritten");
    }
    for (const ir::NodeId id : kernel.elementwise) {
      if (layout.overwrites[id] != ir::kNoNode && std::ranges::count(schedule.late_updates, id) == 0)
        has_written = true, is_overwritten[layout.overwrites[id]] = true;
    }
  }
}

void verify(const Plan& plan) {
  Liveness liveness(plan);
  for (std::size_t number = 0; number < plan.kernels.size(); ++number) {
    const Kernel& kernel = plan.kernels[number];
    // The writes come first, since they must not land on what the kernel reads or writes besides.
    for (const View& view : kernel.writes()) liveness.write(view.storage);
    for (const View& view : joined(kernel.reads(), kernel.writes())) {
      const auto require = [&](bool holds, std::string_view rule) {
        if (!holds)
          throw Error(text("kernel ", number, ", ", describe_operations(kernel), ": s", view.storage, rule));
      };
      const auto [binding, offset, bytes] = plan.storages[view.storage];
      require(binding != plan.arena_binding || offset + bytes <= plan.arena_bytes, " lies outside the arena");
      require(lies_within(view.spec.shape, view.strides, view.offset,
                          bytes / static_cast<std::int64_t>(size_of(view.spec.dtype))),
              " is too small for its view");
      require(liveness.holds(view.storage),
              " is not yet written, or shares its bytes with another live array");
    }
  }
}

}  // namespace stoker::compiler
