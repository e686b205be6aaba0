// Pooling and depthwise convolution. A thread makes one result, and its neighbours the next channels.
#include "backends/gpu/helpers.h"
#include "backends/gpu/task.h"

namespace stoker::gpu {
namespace {

constexpr std::string_view kFold = R"($T best = 0;
f32 excess = 0;
i32 where = 0;
#pragma unroll $unroll
for (idx tap = 0; tap < $taps; ++tap) {
const $T next = $next;
$take
}
$y[i] = $result;
)";

}  // namespace

Task fold_task(const compiler::Kernel& kernel, const TaskContext& context) {
  const ir::Node& node = *kernel.node;
  const DType dtype = kernel.inputs[0].spec.dtype;
  const Axes& folded = node.get(ir::attr::axes);
  const auto element_of = [&](const View& view) {
    return text(context.pointer(view), "[",
                strided_offset({view, other_axes(folded, rank_of(view.spec.shape))}, "i"), " + ",
                strided_offset({view, folded}, "tap"), "]");
  };
  const std::string first = element_of(kernel.inputs[0]);
  const std::int64_t taps = element_count(picked(kernel.inputs[0].spec.shape, folded));
  const std::string add = dtype == DType::Float32 && taps > kLongestPlainSum
                              ? add_compensated("best", "excess", "next")
                              : text("best = ", combined(ir::Combine::Sum, dtype, "best", "next"), ";");
  Task task{.depth = 8 + taps, .reach = taps};
  context.declare(task, kernel.inputs, kernel.outputs);
  task.cover(node.spec.size(),
             expand(kFold, {{"T", compute_type(dtype)},
                            {"taps", taps},
                            {"unroll", taps <= 9 ? std::max<std::int64_t>(taps, 1) : 4},
                            {"next", kernel.inputs.size() == 1 ? first
                                                               : combined(ir::Combine::Product, dtype, first,
                                                                          element_of(kernel.inputs[1]))},
                            {"take", node.combine() == ir::Combine::Sum
                                         ? add
                                         : text("if (tap == 0 || above_", compute_type(dtype),
                                                "(next, best)) best = next, where = (i32)tap;")},
                            {"y", context.pointer(kernel.outputs[0])},
                            {"result", node.op == ir::Op::Fold ? "best" : "where"}}));
  return task;
}

}  // namespace stoker::gpu
