#include "compile/costs.h"

#include <algorithm>

#include "graph/attention.h"
#include "graph/recurrence.h"
#include "graph/shapes.h"
#include "graph/sparse_convolution.h"

namespace stoker::compiler {
namespace {

using ir::Op;

double count(const View& view) { return static_cast<double>(view.spec.size()); }

double flops_of_node(const ir::Node& node, const std::vector<View>& inputs) {
  switch (node.op) {
    case Op::Matmul: return 2 * count(inputs[0]) * static_cast<double>(node.spec.shape.back());
    case Op::Attention:
    case Op::AttentionGradient: {
      const ir::AttentionLayout a(node, inputs[0].spec.shape, inputs[2].spec.shape, inputs.back().spec.shape);
      const std::int64_t depth =
          node.op == Op::Attention ? a.width + a.value_width : 3 * a.width + 2 * a.value_width;
      // A causal kernel never visits the keys that come after a query.
      const std::int64_t triangle = a.skips_later_keys() ? std::min(a.queries, a.keys) : 0;
      const std::int64_t pairs = triangle * (triangle + 1) / 2 + (a.queries - triangle) * a.keys;
      return 2 * static_cast<double>(a.batch * a.heads * depth) * static_cast<double>(pairs);
    }
    case Op::Recurrence:
    case Op::RecurrenceGradient: {
      const ir::RecurrenceLayout r(node);
      return 2 * static_cast<double>(r.steps * r.batch) * count(inputs[ir::RecurrenceLayout::kWeights]);
    }
    case Op::SparseInputGradient:
    case Op::SparseKernelGradient: {
      const std::int64_t weights =
          node.op == Op::SparseInputGradient ? inputs[1].spec.size() : node.spec.size() / node.spec.shape[0];
      const std::int64_t patch = weights / inputs[0].spec.shape.back();
      return 2 * static_cast<double>(ir::SparseLayout::of(node).nonzeros) * static_cast<double>(patch);
    }
    case Op::Fold: return count(inputs[0]) * static_cast<double>(inputs.size());
    case Op::Softmax:
    case Op::LogSoftmax:
    case Op::SparseCrossEntropy: return 4 * count(inputs[0]);
    case Op::Reduce:
    case Op::ArgReduce:
    case Op::ArgFold:
    case Op::Cumulate: return count(inputs[0]);
    default: return 0;
  }
}

}  // namespace

double flops_of(const Kernel& kernel) {
  double flops = kernel.node ? flops_of_node(*kernel.node, kernel.inputs) : 0;
  if (kernel.program) {
    const auto computes = [](const Instruction& instruction) { return ir::is_tabled(instruction.op); };
    flops +=
        static_cast<double>(std::ranges::count_if(kernel.program->code, computes) * kernel.program->size);
  }
  const bool is_scan = kernel.node && kernel.node->op == Op::Scan;
  const auto turns = static_cast<double>(is_scan ? ir::ScanLayout::of(*kernel.node).length : 1);
  for (const Plan& region : kernel.regions) {
    for (const Kernel& inner : region.kernels) flops += turns * flops_of(inner);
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
