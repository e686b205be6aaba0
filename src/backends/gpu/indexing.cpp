// Kernels that move elements by position. No index, however wrong, reaches outside an array.
#include <algorithm>

#include <numeric>
#include "backends/gpu/helpers.h"
#include "backends/gpu/task.h"
#include "compile/long_sums.h"

namespace stoker::gpu {
namespace {

using compiler::Kernel;
using ir::Op;

// A thread owns one column of every `$groups`th row of the target, and applies the updates that fall
// there in index order. That needs no atomics, and the sums are the same at every run.
constexpr std::string_view kScatter =
    R"(const idx j = i % $inner, group = i / $inner % $groups, outer = i / ($inner * $groups);
for (idx n = 0; n < $count; ++n) {
$find_row
if (row % $groups == group) {
const idx at = (outer * $extent + row) * $inner + j;
const $T next = $updates[(outer * $count + n) * $inner + j];
$take
}
}
)";

// One block, so that the first bad value is found and recorded by one thread.
constexpr std::string_view kCheck = R"(LOCAL i64* const first_bad_of = (LOCAL i64*)shared;
i64 first_bad = $size;
for (idx i = t; i < $size; i += 256) {
const $T value = $x[i];
const bool is_valid = $is_valid;
$y[i] = is_valid ? (i32)value : 0;
if (!is_valid && i < first_bad) first_bad = i;
}
first_bad_of[t] = first_bad;
BARRIER;
if (t == 0) {
for (int n = 1; n < 256 && n < $size; ++n) first_bad = first_bad_of[n] < first_bad ? first_bad_of[n] : first_bad;
if (first_bad < $size && $status[0] == 0) {
$status[0] = $number;
$status[1] = first_bad;
*(GLOBAL $T*)($status + 2) = $x[first_bad];
}
}
)";

/// Declares `row`, from the index for element (outer, n, j).
std::string find_row(const Kernel& kernel, const TaskContext& context) {
  const Shape& shape = kernel.inputs[1].spec.shape;
  const Strides strides = broadcast_strides(shape, row_major_strides(shape), shape);
  return expand(
      "const idx given = $indices[outer * $per_outer + n * $per_n + j * $per_j], row = given < 0 ? 0 : given "
      "> $last ? $last : given;",
      {{"indices", context.pointer(kernel.inputs[1])},
       {"per_outer", strides[0]},
       {"per_n", strides[1]},
       {"per_j", strides[2]},
       {"last", (kernel.node->op == Op::Scatter ? kernel.node->spec : kernel.inputs[0].spec).shape[1] - 1}});
}

// It divides twice, since a product of two literals would overflow as an int, however wide `idx` is.
Task gather(const Kernel& kernel, const TaskContext& context) {
  const Shape& shape = kernel.node->spec.shape;
  Task task;
  context.declare(task, kernel.inputs, kernel.outputs);
  task.cover(kernel.node->spec.size(),
             expand("const idx j = i % $inner, n = i / $inner % $count, outer = i / $inner / "
                    "$count;\n$find_row\n$y[i] = $x[(outer * $extent + row) * $inner + j];\n",
                    {{"count", shape[1]},
                     {"inner", shape[2]},
                     {"extent", kernel.inputs[0].spec.shape[1]},
                     {"find_row", find_row(kernel, context)},
                     {"x", context.pointer(kernel.inputs[0])},
                     {"y", context.pointer(kernel.outputs[0])}}));
  return task;
}

std::vector<Task> scatter(const Kernel& kernel, TaskContext& context) {
  constexpr std::int64_t kManyThreads = 1 << 16;
  const auto [outer, extent, inner] = split_at(kernel.node->spec.shape, 1);
  const std::int64_t count = kernel.inputs[1].spec.shape[1];
  const DType dtype = kernel.node->spec.dtype;
  const std::string y = context.pointer(kernel.outputs[0]);
  std::vector<Task> tasks(count > 0 ? 2 : 1);
  for (Task& task : tasks) context.declare(task, kernel.inputs, kernel.outputs);
  std::string start = text(y, "[i] = ", context.pointer(kernel.inputs[0]),
                           kernel.inputs[0].spec.size() == 1 ? "[0];\n" : "[i];\n");
  std::string take = text(y, "[at] = ", combined(kernel.node->combine(), dtype, y + "[at]", "next"), ";");
  if (compiler::adds_many_updates(*kernel.node, count)) {
    const Storage excess = context.borrow_workspace(static_cast<std::int64_t>(kernel.node->spec.bytes()));
    for (Task& task : tasks) task.writes.push_back(excess);
    start += pointer_to(excess, "f32") + "[i] = 0;\n";
    take = add_compensated(y + "[at]", pointer_to(excess, "f32") + "[at]", "next");
  }
  tasks[0].cover(kernel.node->spec.size(), start);
  if (count == 0) return tasks;

  const std::int64_t groups =
      std::clamp(kManyThreads / (outer * inner), std::int64_t{1}, std::min(extent, count));
  tasks[1].depth = 8 + count;
  tasks[1].cover(outer * groups * inner, expand(kScatter, {{"T", compute_type(dtype)},
                                                           {"extent", extent},
                                                           {"inner", inner},
                                                           {"count", count},
                                                           {"groups", groups},
                                                           {"find_row", find_row(kernel, context)},
                                                           {"updates", context.pointer(kernel.inputs[2])},
                                                           {"take", take}}));
  // In place, the result holds the starting values already.
  if (compiler::overlap({context.place_of(kernel.inputs[0])}, {context.place_of(kernel.outputs[0])}))
    tasks.erase(tasks.begin());
  return tasks;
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

Task check_index(const Kernel& kernel, TaskContext& context) {
  const ir::Node& node = *kernel.node;
  const DType dtype = kernel.inputs[0].spec.dtype;
  Task task{.depth = 32 + node.spec.size() / kBlockThreads,
            .shared_bytes = 8L * kBlockThreads,
            .writes = {context.checks().status}};
  context.declare(task, kernel.inputs, kernel.outputs);
  task.code = expand(kCheck, {{"T", compute_type(dtype)},
                              {"size", node.spec.size()},
                              {"x", context.pointer(kernel.inputs[0])},
                              {"y", context.pointer(kernel.outputs[0])},
                              {"is_valid", is_valid_index(node, dtype)},
                              {"status", pointer_to(context.checks().status, "i64")},
                              {"number", context.add_check({node, dtype})}});
  return task;
}

}  // namespace

std::vector<Task> indexing_tasks(const Kernel& kernel, TaskContext& context) {
  switch (kernel.node->op) {
    case Op::Gather: return {gather(kernel, context)};
    case Op::Scatter: return scatter(kernel, context);
    case Op::Concatenate: return concatenate(kernel, context);
    case Op::Pad: return {pad(kernel, context)};
    case Op::Bitcast: return {bitcast(kernel, context)};
    default: return {check_index(kernel, context)};
  }
}

}  // namespace stoker::gpu
