#include "serve/formula.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compile/rewrite.h"
#include "graph/convert.h"
#include "stoker/error.h"

namespace stoker::serve {
namespace {

using Replace = FunctionRef<Number(const Number&)>;

/// Changes an attribute's value in place. Axes, flags and choices never follow a size.
struct NumberMapper {
  Replace replace;
  DType dtype;  // the node's

  void operator()(std::int64_t& value) const { value = replace({DType::Int64, {value, 0}}).bits[0]; }
  void operator()(double& value) const { value = replace(Number::of(value, DType::Float64)).value(); }
  void operator()(Shape& values) const { std::ranges::for_each(values, *this); }
  void operator()(ir::ElementBits& bits) const {
    if (dtype != DType::Bool && !is_complex(dtype)) bits = replace({dtype, bits}).bits;
  }
  void operator()(auto& /*other*/) const {}
};

ir::Node with_values(const ir::Node& node, std::span<const double> values) {
  if (!node.attributes.contains(kSizes)) return node;
  const Shape& pairs = node.get(kSizes);
  std::size_t next = 0;
  std::int64_t place = 0;
  return map_numbers(node, [&](const Number& number) {
    const bool is_free = next < pairs.size() && pairs[next] == place;
    ++place;
    if (!is_free) return number;
    next += 2;
    return Number::of(values[pairs[next - 1]], number.dtype);
  });
}

}  // namespace

double evaluate(Formula::Kind kind, double a, double b) {
  switch (kind) {
    case Formula::Kind::Add: return a + b;
    case Formula::Kind::Multiply: return a * b;
    case Formula::Kind::Divide: return a / b;
    case Formula::Kind::FloorDivide: return std::floor(a / b);
    case Formula::Kind::Max: return std::max(a, b);
    case Formula::Kind::Min: return std::min(a, b);
    default: return std::sqrt(a);
  }
}

std::vector<double> evaluate(const Formulas& formulas, std::span<const std::int64_t> sizes) {
  std::vector<double> values;
  for (const auto& [kind, a, b, number] : formulas) {
    values.push_back(kind == Formula::Kind::Number ? number
                     : kind == Formula::Kind::Axis ? static_cast<double>(sizes[a])
                                                   : evaluate(kind, values[a], values[b]));
  }
  return values;
}

Number Number::of(double value, DType dtype) {
  Number number{dtype};
  converter(DType::Float64, dtype)(number.bits.data(), &value, 0, 1);
  return number;
}

double Number::value() const { return read_as_double(bits.data(), dtype); }

ir::Node map_numbers(ir::Node node, Replace replace) {
  const NumberMapper mapper{replace, node.spec.dtype};
  for (ArraySpec& spec : node.result_specs()) mapper(spec.shape);
  for (ir::Attribute attribute : std::exchange(node.attributes, {})) {
    if (attribute.name == kSizes.name) continue;
    std::visit(mapper, attribute.value);
    node.attributes = node.attributes.with(std::move(attribute));
  }
  return node;
}

bool is_identity(const ir::Node& node, const ArraySpec& input) {
  if (node.spec != input) return false;
  switch (node.op) {
    case ir::Op::Slice: return node.get(ir::attr::step) == 1;
    case ir::Op::Reshape:
    case ir::Op::Broadcast:
    case ir::Op::Reduce:
    case ir::Op::Pad: return true;
    default: return false;
  }
}

ir::Graph specialized(const ir::Graph& graph, std::span<const double> values) {
  return compiler::rebuild(graph, [&](ir::Graph& result, const ir::Node& general, ir::NodeId) {
    ir::Node node = with_values(general, values);
    for (auto& region : node.regions)
      region = std::make_shared<const ir::Graph>(specialized(*region, values));
    const bool is_needless = !node.inputs.empty() && is_identity(node, result[node.inputs[0]].spec);
    return is_needless ? node.inputs[0] : result.add(std::move(node));
  });
}

}  // namespace stoker::serve
