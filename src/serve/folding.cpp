#include "serve/folding.h"

#include <algorithm>

#include "array/program_state.h"
#include "compile/rewrite.h"
#include "graph/text.h"
#include "serve/model_file.h"

namespace stoker::serve {
namespace {

using ir::NodeId;

/// For each node, the entry of `held` that it is, or null.
std::vector<const Held*> held_by_node(const BoundGraph& bound) {
  std::vector<const Held*> held(bound.graph.size());
  const std::span parameters = std::span(bound.graph.parameters).last(bound.held.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) held[parameters[i]] = &bound.held[i];
  return held;
}

/// The nodes that come from tensors of up to `kind` alone, by steps that `folds`.
std::vector<bool> find_known(const BoundGraph& bound, Held::Kind kind,
                             FunctionRef<bool(const ir::Node&)> folds) {
  const std::vector<const Held*> held = held_by_node(bound);
  std::vector<bool> is_known;
  for (const ir::Node& node : bound.graph.nodes) {
    const Held* tensor = held[is_known.size()];
    const bool has_known_inputs =
        std::ranges::all_of(node.inputs, [&](NodeId input) { return is_known[input]; });
    is_known.push_back(node.op == ir::Op::Parameter
                           ? tensor != nullptr && tensor->kind <= kind
                           : has_known_inputs && !has_results(node.op) && folds(node));
  }
  return is_known;
}

/// For each node, the size of the largest parameter that goes into it.
std::vector<std::int64_t> find_largest_sources(const ir::Graph& graph) {
  std::vector<std::int64_t> sizes;
  for (const ir::Node& node : graph.nodes) {
    std::int64_t largest = node.op == ir::Op::Parameter ? node.spec.size() : 0;
    for (const NodeId input : node.inputs) largest = std::max(largest, sizes[input]);
    sizes.push_back(largest);
  }
  return sizes;
}

/// The known nodes to store: those that something unknown reads, perhaps through nodes that stay.
std::vector<bool> find_stored(const ir::Graph& graph, const std::vector<bool>& is_known,
                              FunctionRef<bool(NodeId)> stays) {
  std::vector<bool> is_read(graph.size());
  std::vector<bool> is_stored(graph.size());
  for (const NodeId output : graph.outputs) is_read[output] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    is_stored[id] = is_read[id] && is_known[id] && !node.inputs.empty() && !stays(id);
    for (const NodeId input : node.inputs) is_read[input] = is_read[input] || (is_read[id] && !is_stored[id]);
  }
  return is_stored;
}

/// The values of the known nodes `wanted`.
Arrays compute(const BoundGraph& bound, const std::vector<NodeId>& wanted, runtime::Backend& backend,
               const compiler::Options& options) {
  ir::Graph graph = bound.graph;
  graph.outputs = wanted;
  const Arrays results = detail::allocate_arrays(backend, graph.input_specs({.inputs = wanted}));
  const auto executable = backend.load(compiler::compile(graph, {}, options));

  std::vector<bool> is_read(graph.size());
  const std::vector<bool> is_live = compiler::find_live(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId input : graph[id].inputs) is_read[input] = is_read[input] || is_live[id];
  }
  const auto workspace = backend.allocate(executable->workspace_bytes());
  const std::vector<const Held*> held = held_by_node(bound);
  std::vector<std::shared_ptr<runtime::Buffer>> read;
  std::vector<void*> bindings;
  for (const NodeId id : graph.parameters) {
    read.push_back(is_read[id] ? detail::buffer_on(backend, held[id]->value) : workspace);
    bindings.push_back(backend.bind(*read.back(), false));
  }
  for (const Array& result : results) bindings.push_back(backend.bind(*detail::buffer_of(result), true));
  bindings.push_back(workspace->address());
  executable->run(bindings);
  return results;
}

}  // namespace

void Folder::fold_constants(BoundGraph& bound) {
  constexpr std::int64_t kAlwaysSmall = 16;  // as in a trace
  const std::vector<bool> is_known = find_known(bound, Held::Kind::Constant, [&](const ir::Node& node) {
    const auto is_as_large = [&](NodeId input) { return bound.graph[input].spec.size() >= node.spec.size(); };
    return node.op != ir::Op::CheckIndex &&
           (node.spec.size() <= kAlwaysSmall || std::ranges::any_of(node.inputs, is_as_large));
  });
  const auto stays = [&](NodeId id) { return bound.graph[id].op == ir::Op::Broadcast; };
  runtime::Backend& host = runtime::host_backend();
  fold(bound, is_known, find_stored(bound.graph, is_known, stays), host, detail::options_for(host),
       Held::Kind::Constant);
}

void Folder::fold_weights(BoundGraph& bound, runtime::Backend& backend, const compiler::Options& options) {
  constexpr std::int64_t kAlwaysSmall = 1 << 16;
  constexpr int kGrowth = 4;
  const std::vector<bool> is_known =
      find_known(bound, Held::Kind::Unchanging, [](const ir::Node&) { return true; });
  const std::vector<std::int64_t> sources = find_largest_sources(bound.graph);
  // A product's order of sums follows its operands' strides, so a view must stay one.
  const auto stays = [&](NodeId id) {
    const ir::Node& node = bound.graph[id];
    return ir::is_view(node.op) || node.spec.size() > std::max(kAlwaysSmall, kGrowth * sources[id]);
  };
  fold(bound, is_known, find_stored(bound.graph, is_known, stays), backend, options, Held::Kind::Unchanging);
}

void Folder::fold(BoundGraph& bound, const std::vector<bool>& is_known, const std::vector<bool>& is_stored,
                  runtime::Backend& backend, const compiler::Options& options, Held::Kind kind) {
  const ir::Graph& source = bound.graph;
  const std::vector<const Held*> held = held_by_node(bound);
  std::erase_if(results_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Key> keys(source.size());
  std::vector<std::shared_ptr<runtime::Buffer>> buffers(source.size());
  std::vector<NodeId> missing;
  for (NodeId id = 0; id < source.size(); ++id) {
    if (!is_known[id]) continue;
    ir::Node node = source[id];
    std::string words = text(backend.info().name, held[id] != nullptr ? held[id]->identity : "");
    for (const NodeId input : std::exchange(node.inputs, {})) words += keys[input];
    words += ir::structural_key(node);
    keys[id] = text(checksum(words), ",", checksum(words + "."), ";");
    if (const auto known = results_.find(keys[id]); known != results_.end())
      buffers[id] = known->second.lock();
    if (is_stored[id] && !buffers[id]) missing.push_back(id);
  }
  if (!missing.empty()) {
    auto id = missing.begin();
    for (const Array& result : compute(bound, missing, backend, options)) {
      results_[keys[*id]] = buffers[*id] = detail::buffer_of(result);
      ++id;
    }
  }

  // New parameters go last, so the others keep their places.
  ir::Graph graph;
  std::vector<NodeId> copies(source.size());
  for (const NodeId id : source.parameters) copies[id] = graph.add(source[id]);
  for (NodeId id = 0; id < source.size(); ++id) {
    ir::Node node = source[id];
    if (node.op == ir::Op::Parameter) continue;
    for (NodeId& input : node.inputs) input = copies[input];
    if (!is_stored[id]) {
      copies[id] = graph.add(std::move(node));
      continue;
    }
    const Array value = detail::ArrayState::wrap({node.spec, &backend, buffers[id]});
    if (ir::ElementBits bits{}; value.size() == 1) {
      value.copy_to(bits.data(), value.dtype());
      copies[id] = ir::constant_from_bits(graph, node.spec, bits.data()).id;
    } else {
      copies[id] = ir::parameter(graph, node.spec).id;
      bound.held.push_back({value, kind, keys[id]});
    }
  }
  for (const NodeId output : source.outputs) graph.outputs.push_back(copies[output]);
  bound.graph = std::move(graph);
}

}  // namespace stoker::serve
