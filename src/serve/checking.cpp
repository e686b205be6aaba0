#include "serve/checking.h"

#include <algorithm>
#include <set>

#include "graph/composites/attention.h"
#include "graph/composites/convolution.h"
#include "graph/composites/recurrence.h"
#include "graph/convert.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "stoker/error.h"

namespace stoker::serve {
namespace {

using ir::Op;
using ir::Specs;

void demand(bool holds, std::string_view rule) {
  if (!holds) throw ValueError(text(rule));
}

bool is_below(std::int64_t index, std::size_t count) { return index >= 0 && std::cmp_less(index, count); }

/// So that an extent times a step cannot overflow.
bool is_modest(std::int64_t number) { return number >= -kNoLimit && number <= kNoLimit; }

void demand_axes(const Axes& axes, const ArraySpec& x) {
  demand(std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end() &&
             std::ranges::all_of(axes, [&](int axis) { return is_below(axis, x.shape.size()); }),
         "its axes must ascend, and be those of its input");
}

void check_convolution(const ir::Node& node, const Specs& in) {
  const std::size_t rank = node.get(ir::Key<Shape>{"output_size"}).size();
  for (const char* name : {"strides", "dilations", "before"})
    demand(node.get(ir::Key<Shape>{name}).size() == rank, "it needs a stride, dilation and padding an axis");
  const ir::ConvAttributes conv = ir::ConvAttributes::of(node);
  demand(rank > 0 && in.size() == 2 && in[0].dtype == in[1].dtype && in[0].shape.size() == rank + 2 &&
             in[1].shape.size() == rank + 2 && node.spec.shape.size() == rank + 2,
         "it takes two arrays of one dtype, with two axes more than its window");
  for (const auto& [stride, dilation, before] : conv.window_axes)
    demand(stride > 0 && dilation > 0 && before >= 0, "its strides and dilations must be positive");
  const auto [x, kernel, y] = ir::ConvShapes::of(node, in);
  demand(conv.groups > 0 && is_modest(conv.groups) && x[0] == y[0] && y.back() == kernel.back() &&
             x.back() == kernel[rank] * conv.groups && y.back() % conv.groups == 0,
         "its channels, filters and groups do not agree");
}

void check_attention(const ir::Node& node, const Specs& in) {
  const std::size_t arrays = node.op == Op::Attention ? 3 : 5;
  const bool drops = node.attributes.contains(ir::attr::dropout) && node.get(ir::attr::dropout) > 0;
  const std::size_t bias = arrays + (drops ? 1 : 0);
  demand(in.size() == bias || in.size() == bias + 1, "it has too many or too few inputs");
  for (std::size_t i = 0; i < in.size(); ++i) {
    demand((i == arrays && drops) || (in[i].shape.size() == 4 && in[i].size() > 0 && is_float(in[i].dtype) &&
                                      compute_dtype(in[i].dtype) == compute_dtype(in[0].dtype)),
           "its operands must be floats of one kind, with four axes");
  }
  const ir::AttentionDims dims(node, in);
  const Shape scores{dims.batch, dims.heads, dims.queries, dims.keys};
  const Shape result = with_extent(in[0].shape, 3, dims.value_width);
  demand(in[1].shape == Shape{dims.batch, dims.keys, dims.key_heads, dims.width} &&
             in[2].shape[0] == dims.batch && dims.heads % dims.key_heads == 0 &&
             (arrays == 3 || (in[3].shape == result && in[4].shape == result)) &&
             (!drops || in[arrays] == ArraySpec{DType::UInt32, {dims.batch, 3}}) &&
             (!dims.has_bias || broadcast_shapes(in.back().shape, scores) == scores),
         "its operands' shapes do not agree");
}

void check_recurrence(const ir::Node& node, const Specs& in) {
  demand(node.results.size() > 1 && node.results.back().shape.size() == 3 && !node.results[0].shape.empty(),
         "its results must be states and sums");
  const ir::RecurrenceDims dims(node);
  const DType dtype = node.results[0].dtype;
  const ArraySpec history{dtype, {dims.steps + 1, dims.batch, dims.units}};
  Specs expected{{dtype, {dims.steps, dims.batch, dims.sums() * dims.units}},
                 {dtype, {dims.units, dims.gates() * dims.units}}};
  expected.insert(expected.end(), dims.states(),
                  dims.is_backward ? history : ArraySpec{dtype, {dims.batch, dims.units}});
  if (dims.has_mask) expected.push_back({DType::Bool, {dims.steps, dims.batch}});
  if (dims.has_dropout) expected.push_back({dtype, {dims.batch, dims.gates() * dims.units}});
  if (dims.is_backward)
    expected.insert(expected.end(), std::clamp(dims.state_gradients, 1, dims.states()), history);
  Specs given = in;
  for (ArraySpec& spec : given) spec.dtype = is_float(spec.dtype) ? compute_dtype(spec.dtype) : spec.dtype;
  demand(is_float(dtype) && expected[0].size() > 0 && given == expected, "its operands do not suit its cell");
}

/// What the verifier takes on trust from the code that builds graphs.
void check_operands(const ir::Node& node, const Specs& in) {
  const auto demand_floats = [&](std::size_t least, std::size_t most) {
    demand(in.size() >= least && in.size() <= most && is_float(in[0].dtype), "it takes floats");
  };
  switch (node.op) {
    case Op::Conv:
    case Op::ConvInputGradient:
    case Op::ConvKernelGradient: return check_convolution(node, in);
    case Op::Attention:
    case Op::AttentionGradient: return check_attention(node, in);
    case Op::Recurrence:
    case Op::RecurrenceGradient: return check_recurrence(node, in);
    case Op::SparseCrossEntropy:
    case Op::Softmax:
    case Op::LogSoftmax: {
      const std::size_t count = node.op == Op::SparseCrossEntropy ? 2 : 1;
      demand_floats(count, count);
      return demand(!in[0].shape.empty() && in[0].shape.back() > 0 &&
                        (count == 1 || in[1] == ArraySpec{DType::Int32, node.spec.shape}),
                    "it needs classes, and a label for each row");
    }
    case Op::Variance: demand_floats(1, 1); return demand_axes(node.get(ir::attr::axes), in[0]);
    case Op::LayerNorm:
      demand_floats(2, 3);
      node.get(ir::Key<double>{"epsilon"});
      for (const ArraySpec& operand : in)
        demand(compute_dtype(operand.dtype) == compute_dtype(in[0].dtype) &&
                   broadcast_shapes(operand.shape, in[0].shape) == in[0].shape,
               "its scale and offset must suit its input");
      return demand_axes(node.get(ir::attr::axes), in[0]);
    case Op::Fold:
    case Op::ArgFold:
      demand(!in.empty() && !in[0].shape.empty() && !is_complex(in[0].dtype), "it takes real arrays");
      return demand_axes(node.get(ir::attr::axes), {in[0].dtype, Shape(in[0].shape.size() - 1)});
    case Op::Window:
      return demand(node.get(ir::attr::stride) > 0 && node.get(ir::attr::dilation) > 0,
                    "its stride and dilation must be positive");
    case Op::Gather:
    case Op::Scatter:
      demand(in.size() == (node.op == Op::Gather ? 2U : 3U) && (node.op == Op::Gather || in[0] == node.spec),
             "its operands do not suit it");
      return demand(in[0].size() > 0 || (node.op == Op::Gather ? node.spec : in[2]).size() == 0,
                    "an empty array has nothing to index");
    case Op::Reduce:
      if (node.combine() == ir::Combine::Sum || node.combine() == ir::Combine::Product) return;
      [[fallthrough]];
    case Op::ArgReduce:
      return demand(!in.empty() && !is_complex(in[0].dtype) && (in[0].size() > 0 || node.spec.size() == 0),
                    "it has no extreme");
    default: return;
  }
}

void check_nodes(const ir::Graph& graph) {
  for (const ir::Node& node : graph.nodes) {
    try {
      demand(is_portable(node.op), "a file cannot hold it");
      const std::size_t regions = node.op == Op::While ? 2 : node.op == Op::Scan ? 1 : 0;
      demand(node.op == Op::Cond || node.regions.size() == regions, "it has too many or too few regions");
      for (const ArraySpec& spec : node.result_specs())
        demand(spec.size() >= 0 && spec.shape.size() <= kMostRank, "it has too many axes");
      for (const auto& [name, value] : node.attributes) {
        const auto* list = std::get_if<Shape>(&value);
        const auto* number = name == "low" || name == "high" ? nullptr : std::get_if<std::int64_t>(&value);
        demand((list == nullptr || std::ranges::all_of(*list, is_modest)) &&
                   (number == nullptr || is_modest(*number)),
               "an attribute is too large");
      }
      check_operands(node, graph.input_specs(node));
    } catch (const std::exception& fault) {
      throw ValueError(text(ir::name_of(node.op), ": ", fault.what()));
    }
    for (const auto& region : node.regions) check_nodes(*region);
  }
}

void check_sizes(const ir::Graph& graph, std::size_t formulas) {
  for (const ir::Node& node : graph.nodes) {
    for (const auto& region : node.regions) check_sizes(*region, formulas);
    if (!node.attributes.contains(kSizes)) continue;
    const Shape& pairs = node.get(kSizes);
    demand(pairs.size() % 2 == 0, "a node's sizes must be pairs");
    for (std::size_t i = 1; i < pairs.size(); i += 2)
      demand(is_below(pairs[i], formulas), "a formula is missing");
  }
}

void check_variant(const Variant& variant, const Function& function, const std::vector<Tensor>& tensors) {
  demand(variant.ranges.size() == function.axes.size(), "a graph needs a range for each free axis");
  for (std::size_t i = 0; i < variant.formulas.size(); ++i) {
    const auto& [kind, a, b, number] = variant.formulas[i];
    demand(kind == Formula::Kind::Number || (kind == Formula::Kind::Axis ? is_below(a, function.axes.size())
                                                                         : is_below(a, i) && is_below(b, i)),
           "a formula must come after its operands");
  }
  const ir::Graph& graph = variant.graph;
  check_sizes(graph, variant.formulas.size());
  check(graph);
  const std::size_t inputs = function.inputs.size();
  demand(graph.parameters.size() == inputs + variant.tensors.size() &&
             graph.outputs.size() == function.outputs.size() + variant.updated.size(),
         "a graph does not have its function's inputs and outputs");
  for (const int tensor : variant.tensors) demand(is_below(tensor, tensors.size()), "a tensor is missing");
  for (const int parameter : variant.updated)
    demand(is_below(parameter - std::ssize(function.inputs), variant.tensors.size()),
           "only tensors are written");
  for (const std::vector<int>* list : {&variant.tensors, &variant.updated})
    demand(std::set(list->begin(), list->end()).size() == list->size(), "a tensor is named twice");
}

void check_ports(const std::vector<Port>& ports, std::size_t axes, bool are_inputs) {
  for (const Port& port : ports) {
    demand(port.axes.size() == port.shape.size() && port.shape.size() <= kMostRank, "a shape is malformed");
    for (std::size_t i = 0; i < port.shape.size(); ++i) {
      demand(port.axes[i] == kFixed ? port.shape[i] >= (are_inputs ? 0 : kFreeExtent)
                                    : is_below(port.axes[i], axes) && port.shape[i] == kFreeExtent,
             "a shape names an axis that is not there");
    }
  }
}

}  // namespace

bool is_portable(Op op) {
  switch (op) {
    case Op::Conv:
    case Op::ConvInputGradient:
    case Op::ConvKernelGradient:
    case Op::Attention:
    case Op::AttentionGradient:
    case Op::Recurrence:
    case Op::RecurrenceGradient:
    case Op::Softmax:
    case Op::LogSoftmax:
    case Op::SparseCrossEntropy:
    case Op::Variance:
    case Op::LayerNorm:
    case Op::Cond:
    case Op::While:
    case Op::Scan:
    case Op::Result: return true;
    default: return op <= Op::CheckIndex;
  }
}

void check(const ir::Graph& graph) {
  check_nodes(graph);
  ir::verify(graph);
}

void check(const Description& description) {
  demand(description.functions.contains("predict"), "it has no function that predicts");
  for (const auto& [name, function] : description.functions) {
    demand(function.axes.size() <= kMostFreeAxes && !function.variants.empty(), "a function is malformed");
    for (const FreeAxis& axis : function.axes) demand(axis.step > 0, "an axis needs a positive step");
    check_ports(function.inputs, function.axes.size(), true);
    check_ports(function.outputs, function.axes.size(), false);
    for (const Variant& variant : function.variants) check_variant(variant, function, description.tensors);
  }
}

}  // namespace stoker::serve
