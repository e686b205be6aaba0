#include "graph/print.h"

#include <algorithm>
#include <complex>
#include <iomanip>
#include <sstream>

#include "graph/convert.h"
#include "graph/text.h"
#include "stoker/recurrent.h"

namespace stoker::ir {
namespace {

// clang-format off
constexpr std::array kCombineNames = {"sum", "product", "max", "min", "replace"};
constexpr std::array kCellNames = {"simple", "gru", "lstm"};
constexpr std::array kActivationNames = {
    "linear", "tanh", "sigmoid", "hard_sigmoid", "hard_tanh", "relu", "relu6", "leaky_relu",
    "elu", "selu", "gelu", "silu", "mish", "softplus", "softsign", "exponential"};
// clang-format on
static_assert(kCombineNames.size() == static_cast<std::size_t>(Combine::Replace) + 1);
static_assert(kCellNames.size() == static_cast<std::size_t>(Cell::Lstm) + 1);
static_assert(kActivationNames.size() == static_cast<std::size_t>(Activation::Exponential) + 1);

struct AttributePrinter {
  DType dtype;  // the node's

  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(const Axes& axes) const { return to_text(Shape(axes.begin(), axes.end())); }
  std::string operator()(Combine combine) const { return text(name_of(combine)); }
  std::string operator()(Cell cell) const { return kCellNames.at(static_cast<int>(cell)); }
  std::string operator()(Activation function) const {
    return kActivationNames.at(static_cast<int>(function));
  }
  std::string operator()(const ElementBits& bits) const { return element_text(bits, dtype); }
  std::string operator()(const auto& value) const { return to_text(value); }
};

/// Users' names must not break a line in two.
std::string on_one_line(std::string words) {
  std::ranges::replace(words, '\n', ' ');
  return words;
}

std::string id_list(const std::vector<NodeId>& ids) {
  std::string list;
  for (const NodeId id : ids) list += text(list.empty() ? " %" : ", %", id);
  return list;
}

}  // namespace

std::string_view name_of(Combine combine) { return kCombineNames.at(static_cast<int>(combine)); }

std::string element_text(const ElementBits& bits, DType dtype) {
  if (dtype == DType::Int64) return text(bits[0]);
  if (dtype == DType::UInt64) return text(static_cast<std::uint64_t>(bits[0]));
  if (!is_complex(dtype)) return text(read_as_double(bits.data(), dtype));
  std::complex<double> number;
  converter(dtype, DType::Complex128)(&number, bits.data(), 0, 1);
  return text(number.real(), number.imag() < 0 ? "" : "+", number.imag(), "j");
}

std::string node_text(const Node& node) {
  std::ostringstream line;
  line << name_of(node.op);
  if (!node.label.empty()) line << ' ' << std::quoted(on_one_line(node.label));
  line << id_list(node.inputs);
  std::string attributes;
  for (const auto& [name, value] : node.attributes)
    attributes +=
        text(attributes.empty() ? "" : ", ", name, "=", std::visit(AttributePrinter{node.spec.dtype}, value));
  if (!attributes.empty()) line << " {" << attributes << '}';
  line << " : " << (has_results(node.op) ? to_text(node.results) : to_text(node.spec));
  return line.str();
}

std::string origin_text(const Origin& origin) {
  return on_one_line(text(origin.layer, origin.backward ? " (backward)" : "",
                          origin.source.empty() ? "" : " ", origin.source));
}

std::string listing(const Graph& graph, NodeId id, const std::string& indent, const std::string& note) {
  const Node& node = graph[id];
  const std::string origin = node.origin ? origin_text(*node.origin) : "";
  std::string lines =
      text(indent, "%", id, " = ", node_text(node), note, origin.empty() ? "" : "  # ", origin, "\n");
  for (const auto& region : node.regions)
    lines += text(indent, "  region {\n", listing(*region, indent + "    "), indent, "  }\n");
  return lines;
}

std::string listing(const Graph& graph, const std::string& indent) {
  std::string lines;
  for (NodeId id = 0; id < graph.size(); ++id) lines += listing(graph, id, indent);
  return text(lines, indent, "return", id_list(graph.outputs), "\n");
}

}  // namespace stoker::ir
