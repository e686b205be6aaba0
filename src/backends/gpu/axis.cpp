// Kernels that walk along one axis. Nothing uses atomics, so the shape alone fixes every order.
#include <algorithm>

#include "backends/gpu/helpers.h"
#include "backends/gpu/lines.h"
#include "backends/gpu/sort.h"

namespace stoker::gpu {
namespace {

using ir::Combine;
using ir::Op;

constexpr std::string_view kReduction =
    R"(const idx line = block * $lines + slot, first = line / $inner % $parts * $length;
const idx count = $extent - first < $length ? $extent - first : $length;
const idx start = (line / ($inner * $parts) * $extent + first) * $inner + line % $inner;
const bool has_work = line < $line_count && member < count;
$T best = $if_empty;
f32 excess = 0;
i32 where = 0;
if (has_work) {
for (idx n = member; n < count; n += $group) {
const idx i = start + n * $inner;
$find_next
if (n == member) best = next, where = there; else $take
}
}
$share
if (line < $line_count && member == 0) $y[line] = $result;
)";

constexpr std::string_view kSharedBests = R"(LOCAL $T* const bests = (LOCAL $T*)shared;
LOCAL i32* const wheres = (LOCAL i32*)(bests + 256);
)";

// The first `$takers` members take what the others of the first `$givers` have found.
constexpr std::string_view kCombineInGroup =
    R"(if (member < $givers) bests[member * $lines + slot] = best, wheres[member * $lines + slot] = where;
BARRIER;
if (has_work && member < $takers) {
for (int n = member + $takers; n < $givers && n < count; n += $takers) {
const $T next = bests[n * $lines + slot];
const i32 there = wheres[n * $lines + slot];
$take
}
}
)";

// A thread runs through one part of a line, from the total of the parts before it.
constexpr std::string_view kRunningTotal = R"(const idx part = i / $inner % $parts, first = part * $length;
const idx start = (i / $inner / $parts * $extent + first) * $inner + i % $inner;
$T best = $before;
f32 excess = 0;
for (idx n = 0; n < $length && first + n < $extent; ++n) {
const $T next = $x[start + n * $inner];
if (first + n == 0) best = next; else $take
$y[start + n * $inner] = best;
}
)";

struct Reduction {
  const ir::Node& node;
  DType dtype;
  AxisSplit split;
  Storage from, to;
  std::int64_t parts = 1;  // each line is cut into this many, which give a result each

  const Task* prologue = nullptr;  // in place of `from`: its code declares `next`, for position `i`
  bool has_own_positions = false;  // the prologue also declares `there`, the position of `next` in its line

  /// For a thread that takes `count` elements.
  std::string take_next(std::int64_t count) const {
    // The parts of a running total are short, but each starts from the total of all before it.
    const bool is_long = count > kLongestPlainSum || node.op == Op::Cumulate;
    if (node.combine() == Combine::Sum && dtype == DType::Float32 && is_long)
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
    const LineSharing sharing(length, inner);
    const std::int64_t group = sharing.group;
    const std::int64_t lines = sharing.lines;
    const std::string type = compute_type(dtype);
    const std::string find_next = prologue != nullptr
                                      ? prologue->code
                                      : text("const ", type, " next = ", pointer_to(from, type), "[i];");
    std::vector<Substitution> names{
        {"T", type},
        {"find_next", find_next + (has_own_positions ? "" : "\nconst i32 there = (i32)(first + n);")},
        {"y", pointer_to(to, stored_type(node.spec.dtype))},
        {"extent", extent},
        {"inner", inner},
        {"parts", parts},
        {"length", length},
        {"group", group},
        {"lines", lines},
        {"line_count", line_count},
        {"take", take_next(length / group)},
        {"if_empty", node.combine() == Combine::Product ? 1 : 0},
        {"result", node.op == Op::ArgReduce ? "where" : "best"}};
    std::string share = group > 1 ? expand(kSharedBests, names) : "";
    std::int64_t depth = 8 + length / group;
    for (std::int64_t givers = group; givers > 1;) {
      const std::int64_t takers = givers > LineSharing::kLastTotals ? LineSharing::kLastTotals : 1;
      share += expand(kCombineInGroup, joined({{"givers", givers}, {"takers", takers}}, names));
      depth += std::exchange(givers, takers) / takers;
    }
    names.emplace_back("share", share);
    return {.code = sharing.declaration() + expand(kReduction, names),
            .blocks = ceil_div(line_count, lines),
            .depth = depth,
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
  if (wanted < 4) return {whole.task()};
  const std::int64_t parts = ceil_div(extent, ceil_div(extent, wanted));
  const Storage held = context.borrow_workspace(outer * parts * inner *
                                                static_cast<std::int64_t>(size_of(whole.node.spec.dtype)));
  const Task first =
      Reduction{whole.node, whole.dtype, whole.split, whole.from, held, parts, whole.prologue}.task();
  Reduction second{whole.node, whole.dtype, {outer, parts, inner}, held, whole.to};
  if (whole.node.op == Op::Reduce) return {first, second.task()};
  // The first round gave the position of each part's winner.
  const Task winners{.code = expand("const i32 there = $held[i];\nconst $T next = $x[(line / $inner * "
                                    "$extent + there) * $inner + line % $inner];",
                                    {{"held", pointer_to(held, "i32")},
                                     {"T", compute_type(whole.dtype)},
                                     {"x", pointer_to(whole.from, compute_type(whole.dtype))},
                                     {"extent", extent},
                                     {"inner", inner}}),
                     .reads = {held, whole.from}};
  second.prologue = &winners;
  second.has_own_positions = true;
  return {first, second.task()};
}

/// `before` holds the running totals of the line's `parts`, if it has several.
Task running_total_task(const Reduction& r, const Storage& before) {
  const auto [outer, extent, inner] = r.split;
  const std::string type = compute_type(r.dtype);
  const std::int64_t length = ceil_div(extent, r.parts);
  Task task{.depth = 8 + length,
            .reach = outer * (extent + length) * inner,
            .reads = {r.from, before},
            .writes = {r.to}};
  task.cover(
      outer * r.parts * inner,
      expand(kRunningTotal,
             {{"T", type},
              {"x", pointer_to(r.from, type)},
              {"y", pointer_to(r.to, type)},
              {"extent", extent},
              {"inner", inner},
              {"parts", r.parts},
              {"length", length},
              {"before",
               r.parts > 1 ? text("part > 0 ? ", pointer_to(before, type), "[i - ", inner, "] : 0") : "0"},
              {"take", r.take_next(length)}}));
  return task;
}

/// Long lines are cut into parts, whose totals form a shorter line of their own.
std::vector<Task> cumulate_tasks(const Reduction& whole, TaskContext& context) {
  constexpr std::int64_t kPartLength = 32;
  constexpr std::int64_t kLongestWalk = 256;
  constexpr std::int64_t kManyLines = 1 << 15;
  const auto [outer, extent, inner] = whole.split;
  std::vector<std::int64_t> extents{extent}, sizes;
  while (extents.back() > kLongestWalk && outer * inner < kManyLines) {
    extents.push_back(ceil_div(extents.back(), kPartLength));
    sizes.resize(sizes.size() + 2,
                 outer * extents.back() * inner * static_cast<std::int64_t>(size_of(whole.dtype)));
  }
  // For each line, from the longest: its terms, then its running totals.
  const std::vector<Storage> places = joined({whole.from, whole.to}, context.borrow_workspaces(sizes));
  std::vector<Task> down, up;
  for (std::size_t level = 0; level < extents.size(); ++level) {
    const bool is_cut = level + 1 < extents.size();
    Reduction line{whole.node,        whole.dtype,           {outer, extents[level], inner},
                   places[2 * level], places[2 * level + 1], is_cut ? extents[level + 1] : 1};
    up.insert(up.begin(), running_total_task(line, is_cut ? places[2 * level + 3] : line.from));
    if (!is_cut) break;
    line.to = places[2 * level + 2];
    down.push_back(line.task());
  }
  return joined(down, up);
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
  if (node.op == Op::Cumulate) return cumulate_tasks(reduction, context);
  if (node.op != Op::ArgSort) return reduction_tasks(reduction, context);
  return Sort{.split = reduction.split,
              .dtype = reduction.dtype,
              .keys = reduction.from,
              .order = reduction.to,
              .scratch = context.borrow_workspace(reduction.to.bytes)}
      .tasks();
}

}  // namespace stoker::gpu
