// Kernels that walk along one axis. Nothing uses atomics, so the shape alone fixes every order.
#include <algorithm>
#include <bit>

#include "backends/gpu/helpers.h"
#include "backends/gpu/task.h"

namespace stoker::gpu {
namespace {

using ir::Combine;
using ir::Op;

// `$group` threads share each of a block's `$lines` lines, and take every `$group`th element.
// Neighbouring threads read neighbouring elements, whichever axis that is along.
constexpr std::string_view kReduction = R"(const int member = $member, slot = $slot;
const idx line = block * $lines + slot, first = line / $inner % $parts * $length;
const idx count = $extent - first < $length ? $extent - first : $length;
const idx start = (line / ($inner * $parts) * $extent + first) * $inner + line % $inner;
const bool has_work = line < $line_count && member < count;
$T best = $if_empty;
f32 excess = 0;
i32 where = member;
if (has_work) {
for (idx n = member; n < count; n += $group) {
const idx i = start + n * $inner;
$find_next
const i32 there = (i32)n;
if (n == member) best = next; else $take
}
}
$share
if (line < $line_count && member == 0) $y[line] = $result;
)";

constexpr std::string_view kCombineInGroup = R"(LOCAL $T* const bests = (LOCAL $T*)shared;
LOCAL i32* const wheres = (LOCAL i32*)(bests + 256);
bests[member * $lines + slot] = best;
wheres[member * $lines + slot] = where;
BARRIER;
if (has_work && member == 0) {
for (int n = 1; n < $group && n < count; ++n) {
const $T next = bests[n * $lines + slot];
const i32 there = wheres[n * $lines + slot];
$take
}
})";

// One pass of a merge sort. Each thread finds where its element goes among those of the other run.
constexpr std::string_view kMergePass = R"(const idx n = i / $inner % $extent, start = i - n * $inner;
const idx own = n / $run * $run, other = n / $run % 2 == 0 ? own + $run : own - $run;
const i32 index = $index_at_n;
const $T value = $x[start + (idx)index * $inner];
idx low = other, high = other + $run < $extent ? other + $run : $extent;
while (low < high) {
const idx middle = low + (high - low) / 2;
const $T rival = $x[start + (idx)$index_at_middle * $inner];
if (other < own ? !above_$T(rival, value) : above_$T(value, rival)) low = middle + 1; else high = middle;
}
$to[start + ((other < own ? other : own) + (n - own) + (low - other)) * $inner] = index;
)";

std::int64_t power_of_two_from(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

struct Reduction {
  const ir::Node& node;
  DType dtype;
  AxisSplit split;
  Storage from, to;
  std::int64_t parts = 1;  // each line is cut into this many, which give a result each

  const Task* prologue = nullptr;  // in place of `from`: its code declares `next`, for position `i`

  /// For a thread that takes `count` elements.
  std::string take_next(std::int64_t count) const {
    if (node.combine() == Combine::Sum && dtype == DType::Float32 && count > kLongestPlainSum)
      return add_compensated("best", "excess", "next");
    if (node.op != Op::ArgReduce)
      return text("best = ", combined(node.combine(), dtype, "best", "next"), ";");
    return expand(
        "if ($wins(next, best) || (!$wins(best, next) && there < where)) best = next, where = there;",
        {{"wins", text(node.combine() == Combine::Max ? "above_" : "below_", compute_type(dtype))}});
  }

  Task task() const {
    const auto [outer, extent, inner] = split;
    const std::int64_t length = ceil_div(extent, parts);
    const std::int64_t line_count = outer * parts * inner;
    const std::int64_t largest_group = kBlockThreads / std::min<std::int64_t>(power_of_two_from(inner), 32);
    const std::int64_t group = length <= 16 ? 1 : std::min(power_of_two_from(length / 8), largest_group);
    const std::int64_t lines = kBlockThreads / group;
    const std::string type = compute_type(dtype);
    std::vector<Substitution> names{
        {"T", type},
        {"find_next", prologue != nullptr ? prologue->code
                                          : text("const ", type, " next = ", pointer_to(from, type), "[i];")},
        {"y", pointer_to(to, stored_type(node.spec.dtype))},
        {"extent", extent},
        {"inner", inner},
        {"parts", parts},
        {"length", length},
        {"group", group},
        {"lines", lines},
        {"line_count", line_count},
        {"take", take_next(length / group)},
        {"member", inner == 1 ? text("t % ", group) : text("t / ", lines)},
        {"slot", inner == 1 ? text("t / ", group) : text("t % ", lines)},
        {"if_empty", node.combine() == Combine::Product ? 1 : 0},
        {"result", node.op == Op::Reduce ? "best" : "where"}};
    names.emplace_back("share", group > 1 ? expand(kCombineInGroup, names) : "");
    return {.code = expand(kReduction, names),
            .blocks = ceil_div(line_count, lines),
            .depth = 8 + length / group + group,
            .shared_bytes = group > 1 ? 12 * kBlockThreads : 0,
            .reach = (outer + lines) * std::max(extent, parts) * inner,
            .reads = prologue != nullptr ? prologue->reads : std::vector{from},
            .writes = joined({to}, prologue != nullptr ? prologue->writes : std::vector<Storage>{})};
  }
};

std::vector<Task> reduction_tasks(const Reduction& whole, TaskContext& context) {
  // A few long lines would leave most of the card idle, so they are reduced in two rounds.
  constexpr std::int64_t kShortestPart = 4096;
  const auto [outer, extent, inner] = whole.split;
  const std::int64_t wanted = std::min(extent * std::min<std::int64_t>(inner, 32) / kShortestPart,
                                       512 / (outer * ceil_div(inner, 32)));
  if (whole.node.op != Op::Reduce || wanted < 4) return {whole.task()};
  const std::int64_t parts = ceil_div(extent, ceil_div(extent, wanted));
  const Storage held =
      context.borrow_workspace(outer * parts * inner * static_cast<std::int64_t>(size_of(whole.dtype)));
  return {Reduction{whole.node, whole.dtype, whole.split, whole.from, held, parts, whole.prologue}.task(),
          Reduction{whole.node, whole.dtype, {outer, parts, inner}, held, whole.to}.task()};
}

Task cumulate_task(const Reduction& r) {
  const auto [outer, extent, inner] = r.split;
  const std::string type = compute_type(r.dtype);
  Task task{.depth = 8 + extent, .reach = outer * extent * inner, .reads = {r.from}, .writes = {r.to}};
  task.cover(outer * inner, expand(R"(const idx start = i / $inner * $extent * $inner + i % $inner;
$T best = $y[start] = $x[start];
f32 excess = 0;
for (idx n = 1; n < $extent; ++n) {
const $T next = $x[start + n * $inner];
$take
$y[start + n * $inner] = best;
}
)",
                                   {{"T", type},
                                    {"x", pointer_to(r.from, type)},
                                    {"y", pointer_to(r.to, type)},
                                    {"extent", extent},
                                    {"inner", inner},
                                    {"take", r.take_next(extent)}}));
  return task;
}

std::vector<Task> sort_tasks(const Reduction& r, TaskContext& context) {
  const auto [outer, extent, inner] = r.split;
  const std::int64_t size = outer * extent * inner;
  const int passes = std::max(1, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(extent - 1))));
  const std::array places{r.to, context.borrow_workspace(4 * size)};
  std::vector<Task> tasks;
  for (int pass = 0; pass < passes; ++pass) {
    // The passes alternate between two places, so that the last writes the result.
    const Storage& to = places[(passes - 1 - pass) % 2];
    const Storage& before = places[(passes - pass) % 2];
    const auto index_at = [&](const char* n) {
      return pass == 0 ? text("(i32)", n)
                       : text(pointer_to(before, "i32"), "[start + ", n, " * ", inner, "]");
    };
    Task& task = tasks.emplace_back(
        Task{.depth = 8 + 8 * pass, .reach = 3 * size, .reads = {r.from, before}, .writes = {to}});
    task.cover(size, expand(kMergePass, {{"T", compute_type(r.dtype)},
                                         {"x", pointer_to(r.from, compute_type(r.dtype))},
                                         {"to", pointer_to(to, "i32")},
                                         {"extent", extent},
                                         {"inner", inner},
                                         {"run", std::int64_t{1} << pass},
                                         {"index_at_n", index_at("n")},
                                         {"index_at_middle", index_at("middle")}}));
  }
  return tasks;
}

}  // namespace

std::vector<Task> axis_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  const ir::Node& node = *kernel.node;
  if (kernel.program) {
    Task prologue;
    prologue.code = element_statements(*kernel.program, context, prologue);
    prologue.code += text("const f32 next = v", kernel.program->code.size() - 1, ";");
    const AxisSplit split = split_at(kernel.input_specs()[0].shape, node.axis());
    return reduction_tasks(
        {node, node.spec.dtype, split, {}, context.place_of(kernel.outputs[0]), 1, &prologue}, context);
  }
  const View& x = kernel.inputs[0];
  const Reduction reduction{node, x.spec.dtype, split_at(x.spec.shape, node.axis()), context.place_of(x),
                            context.place_of(kernel.outputs[0])};
  if (node.op == Op::Cumulate) return {cumulate_task(reduction)};
  return node.op == Op::ArgSort ? sort_tasks(reduction, context) : reduction_tasks(reduction, context);
}

}  // namespace stoker::gpu
