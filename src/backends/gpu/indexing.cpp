// Kernels that move elements by position. No index, however wrong, reaches outside an array.
#include <algorithm>
#include <numeric>

#include "backends/gpu/task.h"

namespace stoker::gpu {
namespace {

using compiler::Kernel;
using ir::Op;

// Each block checks `$share` values, and finds the first bad one among them.
constexpr std::string_view kCheck = R"(i64 first_bad = $size;
for (idx i = block * $share + t; i < $size && i - block * $share < $share; i += 256) {
const $T value = $x[i];
const bool is_valid = $is_valid;
$y[i] = is_valid ? (i32)value : 0;
if (!is_valid && i < first_bad) first_bad = i;
}
)";

constexpr std::string_view kFirstOfBlocks = R"(i64 first_bad = $size;
for (idx n = t; n < $blocks; n += 256) first_bad = $found[n] < first_bad ? $found[n] : first_bad;
)";

constexpr std::string_view kFirstInBlock = R"(LOCAL i64* const first_bad_of = (LOCAL i64*)shared;
first_bad_of[t] = first_bad;
BARRIER;
if (t < 16) {
for (int n = t + 16; n < 256; n += 16) first_bad = first_bad_of[n] < first_bad ? first_bad_of[n] : first_bad;
first_bad_of[t] = first_bad;
}
BARRIER;
if (t == 0) {
for (int n = 1; n < 16; ++n) first_bad = first_bad_of[n] < first_bad ? first_bad_of[n] : first_bad;
$deliver
}
)";

constexpr std::string_view kRecordFailure = R"(if (first_bad < $size && $status[0] == 0) {
$status[0] = $number;
$status[1] = first_bad;
*(GLOBAL $T*)($status + 2) = $x[first_bad];
})";

// A gap's place is its number plus the count of elements that lie before it.
constexpr std::string_view kFillGap =
    R"(const idx gap = i / $inner % $gaps, outer = i / $inner / $gaps, past = gap - $before;
const idx place = gap + (past < 0 ? 0 : past < $inner_gaps ? past / $between + 1 : $extent);
$y[$at_outer + place * $inner + i % $inner] = $fill;
)";

// It divides twice, since a product of two literals would overflow as an int, however wide `idx` is.
Task gather(const Kernel& kernel, const TaskContext& context) {
  const Shape& shape = kernel.node->spec.shape;
  const Shape& indices = kernel.inputs[1].spec.shape;
  const Strides strides = broadcast_strides(indices, row_major_strides(indices), indices);
  Task task;
  context.declare(task, kernel.inputs, kernel.outputs);
  task.cover(kernel.node->spec.size(),
             expand(R"(const idx j = i % $inner, n = i / $inner % $count, outer = i / $inner / $count;
const idx row = clamp_row_i32($indices[outer * $per_outer + n * $per_n + j * $per_j], $extent - 1);
$y[i] = $x[(outer * $extent + row) * $inner + j];
)",
                    {{"count", shape[1]},
                     {"inner", shape[2]},
                     {"extent", kernel.inputs[0].spec.shape[1]},
                     {"indices", context.pointer(kernel.inputs[1])},
                     {"per_outer", strides[0]},
                     {"per_n", strides[1]},
                     {"per_j", strides[2]},
                     {"x", context.pointer(kernel.inputs[0])},
                     {"y", context.pointer(kernel.outputs[0])}}));
  return task;
}

std::vector<Task> concatenate(const Kernel& kernel, const TaskContext& context) {
  const auto [outer, extent, inner] = split_at(kernel.node->spec.shape, kernel.node->axis());
  std::vector<Task> tasks;
  std::int64_t start = 0;
  for (const View& part : kernel.inputs) {
    const std::int64_t run = part.spec.size() / outer;
    if (run == 0) continue;
    Task& task = tasks.emplace_back(Task{.family = &kernel});
    context.declare(task, {part}, kernel.outputs);
    task.cover(part.spec.size(), expand("$y[i / $run * $row + $start + i % $run] = $x[i];\n",
                                        {{"x", context.pointer(part)},
                                         {"y", context.pointer(kernel.outputs[0])},
                                         {"run", run},
                                         {"row", extent * inner},
                                         {"start", start}}));
    start += run;
  }
  return tasks;
}

Task pad(const Kernel& kernel, const TaskContext& context) {
  const ir::Node& node = *kernel.node;
  const Shape& inner = kernel.inputs[0].spec.shape;
  const Strides spans = row_major_strides(node.spec.shape);
  std::string code = "idx from = 0, place;\nbool is_inside = true;\n";
  for (std::size_t axis = 0; axis < inner.size(); ++axis) {
    code += expand(
        "place = i / $span % $outer - $before;\n"
        "is_inside = is_inside && place >= 0 && place % $step == 0 && place / $step < $inner;\n"
        "from = from * $inner + place / $step;\n",
        {{"span", spans[axis]},
         {"outer", node.spec.shape[axis]},
         {"inner", inner[axis]},
         {"before", node.get(ir::attr::before)[axis]},
         {"step", node.get(ir::attr::steps)[axis]}});
  }
  Task task;
  context.declare(task, kernel.inputs, kernel.outputs);
  task.cover(node.spec.size(),
             text(code, context.pointer(kernel.outputs[0]), "[i] = is_inside ? ",
                  context.pointer(kernel.inputs[0]), "[from] : *", context.pointer(kernel.inputs[1]), ";\n"));
  return task;
}

Task bitcast(const Kernel& kernel, const TaskContext& context) {
  const Storage from = context.place_of(kernel.inputs[0]);
  const auto word = static_cast<std::int64_t>(
      std::gcd(std::gcd(size_of(kernel.inputs[0].spec.dtype), size_of(kernel.node->spec.dtype)), 8));
  const std::string type = text("u", 8 * word);
  Task task;
  context.declare(task, kernel.inputs, kernel.outputs);
  task.cover(from.bytes / word, text(pointer_to(context.place_of(kernel.outputs[0]), type),
                                     "[i] = ", pointer_to(from, type), "[i];\n"));
  return task;
}

/// Integers are compared in 64 bits, where the bounds fit whatever the dtype.
std::string is_valid_index(const ir::Node& check, DType dtype) {
  const std::int64_t low =
      is_unsigned(dtype) ? std::max<std::int64_t>(check.get(ir::attr::low), 0) : check.get(ir::attr::low);
  const DType wide = is_float(dtype) ? dtype : DType::Int64;
  return expand("($T)value >= $low && ($T)value < $high$and_is_whole",
                {{"T", compute_type(wide)},
                 {"low", literal(wide, static_cast<double>(low))},
                 {"high", literal(wide, static_cast<double>(check.get(ir::attr::high)))},
                 {"and_is_whole", text(is_float(dtype) ? " && trunc(value) == value" : "")}});
}

/// One thread records the first bad value. A long input is checked by many blocks before that.
std::vector<Task> check_index(const Kernel& kernel, TaskContext& context) {
  constexpr std::int64_t kShare = 16L * kBlockThreads;
  const ir::Node& node = *kernel.node;
  const DType dtype = kernel.inputs[0].spec.dtype;
  const std::int64_t size = node.spec.size();
  const std::int64_t blocks = ceil_div(size, kShare);
  const Storage& status = context.checks().status;
  const Storage found = context.borrow_workspace(blocks > 1 ? 8 * blocks : 0);
  const std::vector<Substitution> names{{"T", compute_type(dtype)},
                                        {"size", size},
                                        {"share", kShare},
                                        {"blocks", blocks},
                                        {"x", context.pointer(kernel.inputs[0])},
                                        {"y", context.pointer(kernel.outputs[0])},
                                        {"found", pointer_to(found, "i64")},
                                        {"is_valid", is_valid_index(node, dtype)},
                                        {"status", pointer_to(status, "i64")},
                                        {"number", context.add_check({node, dtype})}};
  const auto stage = [&](std::string_view search, std::string_view deliver, const Storage& written) {
    Task task{.code = expand(search, names) + expand(kFirstInBlock, {{"deliver", expand(deliver, names)}}),
              .depth = 48,
              .shared_bytes = 8L * kBlockThreads,
              .reach = size + kShare,
              .writes = {written}};
    context.declare(task, kernel.inputs, search == kCheck ? kernel.outputs : std::vector<View>{});
    return task;
  };
  if (blocks == 1) return {stage(kCheck, kRecordFailure, status)};
  std::vector tasks{stage(kCheck, "$found[block] = first_bad;", found),
                    stage(kFirstOfBlocks, kRecordFailure, status)};
  tasks[0].blocks = blocks;
  tasks[1].reads.push_back(found);
  return tasks;
}

}  // namespace

// A task for each padded axis, at the places that the output has on the axes before it.
std::vector<Task> padding_tasks(const compiler::ElementProgram::Output& output, const TaskContext& context) {
  const auto& [whole, before, steps, fill] = *output.padding;
  const DType dtype = whole.spec.dtype;
  std::vector<Task> tasks;
  View corner = whole;
  for (int axis = 0; axis < rank_of(whole.spec.shape); ++axis) {
    const compiler::StridedAxes outer(output.view, 0, axis);
    const std::int64_t extent = output.view.spec.shape[axis];
    const std::int64_t gaps = whole.spec.shape[axis] - extent;
    if (gaps == 0) continue;
    Task& task = tasks.emplace_back();
    context.declare(task, {}, {whole});
    task.cover(outer.size() * gaps * whole.strides[axis],
               expand(kFillGap, {{"y", context.pointer(corner)},
                                 {"inner", whole.strides[axis]},
                                 {"gaps", gaps},
                                 {"before", before[axis]},
                                 {"extent", extent},
                                 {"between", std::max<std::int64_t>(steps[axis] - 1, 1)},
                                 {"inner_gaps", (extent - 1) * (steps[axis] - 1)},
                                 {"at_outer", strided_offset(outer, "outer")},
                                 {"fill", encode(dtype, literal(dtype, fill.data()))}}));
    corner.offset += before[axis] * whole.strides[axis];
  }
  return tasks;
}

std::vector<Task> indexing_tasks(const Kernel& kernel, TaskContext& context) {
  switch (kernel.node->op) {
    case Op::Gather: return {gather(kernel, context)};
    case Op::Concatenate: return concatenate(kernel, context);
    case Op::Pad: return {pad(kernel, context)};
    case Op::Bitcast: return {bitcast(kernel, context)};
    default: return check_index(kernel, context);
  }
}

}  // namespace stoker::gpu
