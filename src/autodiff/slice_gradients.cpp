#include "autodiff/slice_gradients.h"

#include "graph/shapes.h"

namespace stoker::ir {
namespace {

bool is_plain_slice(const Node& node) {
  return node.op == Op::Slice && node.get(attr::step) == 1 && node.spec.size() > 0;
}

}  // namespace

SliceGradients::SliceGradients(const Graph& graph, NodeId first) {
  for (NodeId id = first; id < graph.size(); ++id) {
    if (is_plain_slice(graph[id])) ++counts_[graph[id].inputs[0]];
  }
}

bool SliceGradients::defer(const Node& slice, Value gradient) {
  constexpr int kMany = 3;
  if (!is_plain_slice(slice) || counts_[slice.inputs[0]] < kMany) return false;
  kept_[slice.inputs[0]][slice.axis()].emplace(slice.get(attr::start), gradient);
  return true;
}

Value SliceGradients::take(Value whole) {
  auto entry = kept_.extract(whole.id);
  if (entry.empty()) return {};
  Value total;
  for (auto& [axis, pieces] : entry.mapped()) {
    // Each round takes pieces that do not overlap.
    while (!pieces.empty()) {
      Values parts;
      std::int64_t end = 0;
      const auto skip_to = [&, axis = axis](std::int64_t start) {
        if (start > end)
          parts.push_back(
              full(*whole.graph, {whole.dtype(), with_extent(whole.shape(), axis, start - end)}, 0));
      };
      for (auto piece = pieces.begin(); piece != pieces.end(); piece = pieces.lower_bound(end)) {
        skip_to(piece->first);
        parts.push_back(piece->second);
        end = piece->first + piece->second.shape()[axis];
        pieces.erase(piece);
      }
      skip_to(whole.shape()[axis]);
      total = total ? total + concatenate(parts, axis) : concatenate(parts, axis);
    }
  }
  return total;
}

}  // namespace stoker::ir
