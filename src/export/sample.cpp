#include "export/sample.h"

#include <algorithm>

#include "compile/rewrite.h"
#include "graph/free_sizes.h"
#include "graph/text.h"
#include "serve/checking.h"
#include "serve/model_file.h"

namespace stoker::serve {
namespace {

using ir::NodeId;
using ir::Op;

/// Without what only gradients needed.
ir::Graph portable(const ir::Graph& source) {
  const ir::Graph forward = compiler::rebuild(source, [](ir::Graph& graph, ir::Node node, NodeId) {
    if (node.op == Op::StopGradient || (node.op == Op::Copy && !node.attributes.contains(ir::attr::barrier)))
      return node.inputs[0];
    if (node.op == Op::Result && graph[node.inputs[0]].op == Op::Custom)
      return graph[node.inputs[0]].inputs[node.get(ir::attr::index)];
    return graph.add(std::move(node));
  });
  return compiler::rebuild(forward, [](ir::Graph& graph, ir::Node node, NodeId) {
    if (!is_portable(node.op)) {
      throw NotImplementedError(text(
          "export: ", layer_text(node), " uses '", node.label.empty() ? ir::name_of(node.op) : node.label,
          "', which is a call to the host or a kernel of your own, and a file holds no code. Write it with "
          "other functions of keras.ops, or export the part of the model that does not use it."));
    }
    for (auto& region : node.regions) region = std::make_shared<const ir::Graph>(portable(*region));
    return graph.add(std::move(node));
  });
}

/// A few integers are likely a shape, so each gets a formula of its own.
bool may_be_a_shape(const Array& array) {
  constexpr std::int64_t kLongestShape = 8;
  return is_integer(array.dtype()) && array.ndim() == 1 && array.size() > 0 && array.size() <= kLongestShape;
}

NodeId as_constants(ir::Graph& graph, const Array& array) {
  std::vector<std::byte> bytes(array.spec().bytes());
  array.copy_to(bytes.data(), array.dtype());
  ir::Values parts;
  for (std::size_t i = 0; i < bytes.size(); i += size_of(array.dtype()))
    parts.push_back(ir::constant_from_bits(graph, {array.dtype(), {1}}, &bytes[i]));
  return ir::concatenate(parts, 0).id;
}

/// Keeps the captures that are used, and numbers them as tensors.
Variant with_tensors(const detail::Recording& recording, TensorTable& tensors) {
  const ir::Graph source = portable(recording.graph);
  std::vector<bool> is_used(source.size());
  for (const ir::Node& node : source.nodes)
    for (const NodeId input : node.inputs) is_used[input] = true;
  for (const NodeId output : source.outputs) is_used[output] = true;

  const std::int64_t inputs = std::ssize(source.parameters) - std::ssize(recording.captures);
  Variant variant{.updated = std::vector<int>(recording.written.size())};
  std::map<int, NodeId> parameter_of;
  std::int64_t parameters = 0;
  variant.graph = compiler::rebuild(source, [&](ir::Graph& graph, ir::Node node, NodeId id) {
    if (node.op != Op::Parameter || parameters++ < inputs) return graph.add(std::move(node));
    const std::int64_t number = parameters - 1 - inputs;
    const auto written = std::ranges::find(recording.written, number);
    if (written != recording.written.end()) {
      variant.updated[written - recording.written.begin()] = static_cast<int>(graph.parameters.size());
    } else if (!is_used[id]) {
      return ir::kNoNode;
    }
    const auto* array = std::get_if<Array>(&recording.captures[number]);
    if (array != nullptr && may_be_a_shape(*array)) return as_constants(graph, *array);
    const int tensor = tensors.number_of(recording.captures[number]);
    if (!parameter_of.contains(tensor)) {
      variant.tensors.push_back(tensor);
      parameter_of[tensor] = graph.add(std::move(node));
    }
    return parameter_of[tensor];
  });
  return variant;
}

std::string identity_of(const detail::Capture& capture) {
  if (const auto* variable = std::get_if<Variable>(&capture))
    return text(reinterpret_cast<std::uintptr_t>(&detail::VariableState::of(*variable)));
  const auto& array = std::get<Array>(capture);
  std::string bytes(array.spec().bytes(), '\0');
  array.copy_to(bytes.data(), array.dtype());
  return text(array.spec(), checksum(bytes), ",", checksum(bytes + "."));
}

}  // namespace

void TensorTable::add(const Variable& variable, std::string name, Role role) {
  const int number = number_of(variable);
  if (tensors_[number].role == Role::Other) tensors_[number] = {std::move(name), role, variable.spec()};
  added_.push_back(number);
}

int TensorTable::number_of(const detail::Capture& capture) {
  const auto [entry, is_new] = numbers_.try_emplace(identity_of(capture), static_cast<int>(tensors_.size()));
  if (is_new) {
    sources_.push_back(capture);
    tensors_.push_back({.role = std::holds_alternative<Array>(capture) ? Role::Constant : Role::Other,
                        .spec = std::visit([](const auto& source) { return source.spec(); }, capture)});
  }
  return entry->second;
}

ModelFile TensorTable::finish(Description description) const {
  ModelFile file{std::move(description)};
  std::map<int, int> kept;
  const auto keep = [&](int number) {
    const auto [entry, is_new] = kept.try_emplace(number, static_cast<int>(file.values.size()));
    if (is_new) {
      const auto* variable = std::get_if<Variable>(&sources_[number]);
      file.description.tensors.push_back(tensors_[number]);
      file.values.push_back(variable != nullptr ? variable->value() : std::get<Array>(sources_[number]));
    }
    return entry->second;
  };
  for (const int number : added_) keep(number);
  for (auto& [name, function] : file.description.functions)
    for (Variant& variant : function.variants)
      for (int& tensor : variant.tensors) tensor = keep(tensor);
  return file;
}

void for_each_node(const ir::Graph& graph, FunctionRef<void(const ir::Node&)> visit) {
  for (const ir::Node& node : graph.nodes) {
    visit(node);
    for (const auto& region : node.regions) for_each_node(*region, visit);
  }
}

Sample take_sample(const ArrayFunction& function, const ir::Specs& inputs, TensorTable& tensors) {
  const detail::Recording recording = [&] {
    const ir::FreeSizes free(true);
    return detail::record(function, inputs, detail::TraceKind::Program);
  }();
  Sample sample{with_tensors(recording, tensors), recording.prefers_tf32};
  const ir::Graph& graph = sample.variant.graph;
  const auto ids_text = [](const std::vector<int>& ids) { return text(Shape(ids.begin(), ids.end())); };
  std::map<const ir::Node*, int> tensor_at;
  for (std::size_t i = inputs.size(); i < graph.parameters.size(); ++i)
    tensor_at[&graph[graph.parameters[i]]] = sample.variant.tensors[i - inputs.size()];
  for_each_node(graph, [&](const ir::Node& node) {
    ir::Node blank = map_numbers(node, [&](const Number& number) {
      sample.numbers.push_back(number);
      return Number{number.dtype};
    });
    std::string rest = tensor_at.contains(&node) ? text(tensor_at[&node]) : "";
    for (const auto& region : std::exchange(blank.regions, {})) rest += ids_text(region->outputs);
    sample.skeleton.push_back(checksum(ir::structural_key(blank) + rest));
  });
  sample.skeleton.push_back(checksum(ids_text(graph.outputs) + ids_text(sample.variant.updated)));
  return sample;
}

std::vector<int> formulas_of_extents(const ir::Node& node) {
  std::vector<int> formulas(node.spec.shape.size(), kFixed);
  const Shape pairs = node.attributes.contains(kSizes) ? node.get(kSizes) : Shape{};
  for (std::size_t i = 0; i < pairs.size() && pairs[i] < std::ssize(formulas); i += 2)
    formulas[pairs[i]] = static_cast<int>(pairs[i + 1]);
  return formulas;
}

ir::Graph with_formulas(const ir::Graph& graph, std::span<const int>& formulas) {
  const ir::Graph marked = compiler::rebuild(graph, [&](ir::Graph& result, ir::Node node, NodeId) {
    Shape pairs;
    std::int64_t place = 0;
    map_numbers(node, [&](const Number& number) {
      if (formulas[place] != kFixed) pairs.insert(pairs.end(), {place, formulas[place]});
      return ++place, number;
    });
    formulas = formulas.subspan(place);
    if (!pairs.empty()) node.attributes = node.attributes.with(kSizes(pairs));
    for (auto& region : node.regions)
      region = std::make_shared<const ir::Graph>(with_formulas(*region, formulas));
    if (node.op == Op::Reshape && result[node.inputs[0]].op == Op::Reshape)
      node.inputs = result[node.inputs[0]].inputs;
    const ir::Node* input = node.inputs.empty() ? nullptr : &result[node.inputs[0]];
    const bool is_needless = input != nullptr && is_identity(node, input->spec) &&
                             formulas_of_extents(node) == formulas_of_extents(*input);
    return is_needless ? node.inputs[0] : result.add(std::move(node));
  });
  return compiler::rebuild(
      marked, [](ir::Graph& result, ir::Node node, NodeId) { return result.add(std::move(node)); });
}

std::string layer_text(const ir::Node& node) {
  const ir::Origin origin = node.origin ? *node.origin : ir::Origin{};
  return text(origin.layer.empty() ? "the model" : text("the layer '", origin.layer, "'"),
              origin.source.empty() ? "" : text(" (", origin.source, ")"));
}

}  // namespace stoker::serve
