#include "compile/costs.h"

#include <algorithm>

#include "graph/composite.h"
#include "graph/shapes.h"
#include "graph/sparse_convolution.h"
#include "graph/winograd.h"

namespace stoker::compiler {
namespace {

using ir::Op;

double count(const ArraySpec& spec) { return static_cast<double>(spec.size()); }

double trip_count(const ir::Node& node) {
  return static_cast<double>(node.op == Op::Scan ? node.get(ir::attr::length) : 1);
}

double flops_of_graph(const ir::Graph& graph) {
  double flops = 0;
  for (const ir::Node& node : graph.nodes) {
    flops += flops_of(node, graph.input_specs(node));
    for (const auto& region : node.regions) flops += trip_count(node) * flops_of_graph(*region);
  }
  return flops;
}

}  // namespace

double flops_of(const ir::Node& node, const ir::Specs& inputs) {
  if (ir::is_composite(node.op)) {
    const auto rule = ir::definition_of(node.op).flops;
    return rule != nullptr ? rule(node, inputs) : flops_of_graph(ir::decomposition_of(node, inputs));
  }
  switch (node.op) {
    case Op::Matmul: return 2 * count(inputs[0]) * static_cast<double>(node.spec.shape.back());
    case Op::SparseInputGradient:
    case Op::SparseKernelGradient: {
      const std::int64_t weights =
          node.op == Op::SparseInputGradient ? inputs[1].size() : node.spec.size() / node.spec.shape[0];
      const std::int64_t patch = weights / inputs[0].shape.back();
      return 2 * static_cast<double>(ir::SparseAttributes::of(node).nonzeros) * static_cast<double>(patch);
    }
    case Op::WinogradConv:
    case Op::WinogradKernelGradient: {
      const Shape& tiled = node.op == Op::WinogradConv ? node.spec.shape : inputs[1].shape;
      const int tile = node.get(ir::attr::tile);
      const std::int64_t tiles = tiled[0] * ceil_div(tiled[1], tile) * ceil_div(tiled[2], tile);
      return 2 * static_cast<double>(tiles * (tile + 2) * (tile + 2) * inputs[0].shape[3] * tiled[3]);
    }
    case Op::Fold: return count(inputs[0]) * static_cast<double>(inputs.size());
    case Op::Reduce:
    case Op::ArgReduce:
    case Op::ArgFold:
    case Op::Cumulate: return count(inputs[0]);
    default: return ir::is_tabled(node.op) ? count(node.spec) : 0;
  }
}

double flops_of(const Kernel& kernel) {
  double flops = kernel.node ? flops_of(*kernel.node, kernel.input_specs()) : 0;
  if (kernel.program) {
    const ElementProgram& program = *kernel.program;
    const std::vector<bool> is_of_line = program.find_line_values();
    for (std::size_t id = 0; id < program.code.size(); ++id) {
      const Op op = program.code[id].op;
      if (op == Op::Reduce) flops += static_cast<double>(program.size);
      if (ir::is_tabled(op))
        flops += static_cast<double>(is_of_line[id] ? program.size / program.lines->extent : program.size);
    }
  }
  for (const Plan& region : kernel.regions) {
    for (const Kernel& inner : region.kernels) flops += trip_count(*kernel.node) * flops_of(inner);
  }
  return flops;
}

double bytes_of(const Kernel& kernel, const Plan& plan) {
  const auto touched = [&](const View& view) {
    return static_cast<double>(std::min<std::int64_t>(view.spec.bytes(), plan.storages[view.storage].bytes));
  };
  double bytes = 0;
  for (const View& view : joined(kernel.reads(), kernel.writes())) bytes += touched(view);
  // A gather reads no more of its table than it writes.
  if (kernel.node && kernel.node->op == Op::Gather)
    bytes -= std::max(0.0, touched(kernel.inputs[0]) - touched(kernel.outputs[0]));
  return bytes;
}

}  // namespace stoker::compiler
