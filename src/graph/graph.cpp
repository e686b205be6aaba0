#include "graph/graph.h"

namespace stoker::ir {
namespace {

template <class T>
void append(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

void append_list(std::string& key, const auto& values) {
  append(key, static_cast<std::uint32_t>(values.size()));
  for (const auto& value : values) append(key, value);
}

void append_spec(std::string& key, const ArraySpec& spec) {
  append(key, spec.dtype);
  append_list(key, spec.shape);
}

void append_attribute(std::string& key, const Attribute& attribute) {
  key.append(attribute.name).push_back('=');
  std::visit(
      [&](const auto& value) {
        if constexpr (requires { value.size(); }) {
          append_list(key, value);
        } else {
          append(key, value);
        }
      },
      attribute.value);
}

void append_node(std::string& key, const Node& node) {
  append(key, node.op);
  append_spec(key, node.spec);
  append_list(key, node.inputs);
  for (const Attribute& attribute : node.attributes) append_attribute(key, attribute);
  key.push_back(';');
  append_list(key, node.label);
  if (!has_results(node.op)) return;
  append(key, reinterpret_cast<std::uintptr_t>(node.call.get()));
  append(key, node.results.size());
  for (const ArraySpec& spec : node.results) append_spec(key, spec);
  append(key, node.regions.size());
  for (const auto& region : node.regions) key += structural_key(*region);
}

}  // namespace

NodeId Graph::add(Node node) {
  element_count(node.spec.shape);
  if (!node.origin) node.origin = current_origin;
  if (node.op == Op::Parameter) parameters.push_back(size());
  nodes.push_back(std::move(node));
  return size() - 1;
}

Specs Graph::input_specs(const Node& node) const {
  Specs specs;
  for (const NodeId input : node.inputs) specs.push_back(nodes[input].spec);
  return specs;
}

ScanAttributes ScanAttributes::of(const Node& node) {
  return {node.get(attr::carried), node.get(attr::sliced), node.get(attr::length), node.get(attr::reverse),
          node.get(attr::counted)};
}

Attributes ScanAttributes::list() const {
  return {attr::carried(carried), attr::sliced(sliced), attr::length(length), attr::reverse(reverse),
          attr::counted(counted)};
}

std::string structural_key(const Node& node) {
  std::string key;
  append_node(key, node);
  return key;
}

std::string structural_key(const Graph& graph) {
  std::string key;
  append(key, graph.size());
  for (const Node& node : graph.nodes) append_node(key, node);
  append_list(key, graph.outputs);
  return key;
}

}  // namespace stoker::ir
