// Scatters. No two threads write one element, so there are no atomics, and sums are the same at every run.
// No index, however wrong, reaches outside an array.
#include <algorithm>

#include "backends/gpu/helpers.h"
#include "backends/gpu/sort.h"
#include "compile/resting.h"
#include "graph/composites/sparse_rows.h"

namespace stoker::gpu {
namespace {

/// Up to this many updates, reading all of them costs a thread less than sorting them does.
constexpr std::int64_t kFewUpdates = 128;
/// Sorted updates are combined in spans of this many, those in spans of as many again, and so on.
constexpr std::int64_t kFanIn = 64;

// A thread owns one column of every `$groups`th row of the target, and applies the updates that fall there.
constexpr std::string_view kByRow =
    R"(const idx j = i % $inner, group = i / $inner % $groups, outer = i / $inner / $groups;
const idx line = outer * $per_outer + j * $per_j;
for (idx n = 0; n < $count; ++n) {
const idx row = clamp_row_i32($indices[line + n * $per_n], $last);
if (row % $groups == group) {
const idx at = (outer * $extent + row) * $inner + j;
const $T total = $y[at], next = $updates[(outer * $count + n) * $inner + j];
$y[at] = $combined;
}
}
)";

constexpr std::string_view kPosition =
    R"(const idx j = i % $inner, n = i / $inner % $positions, outer = i / $inner / $positions;
const idx line = outer * $per_outer + j * $per_j;
)";

// A span whose updates all go to one row is combined ahead, so that a popular row is no long walk.
constexpr std::string_view kSpan = R"(const idx first = n * $span, last = first + ($span - 1);
if ($row_at_first == $row_at_last) {
idx p = first;
$T total = $part;
for (p += $part_span; p <= last; p += $part_span) {
const $T next = $part;
total = $combined;
}
$spans[i] = total;
}
)";

// The thread at a row's first update takes all of that row's, in the longest spans that fit.
constexpr std::string_view kBySortedUpdate = R"(const idx row = $row_at_n, live = $live;
if (n < live && (n == 0 || $row_before_n != row)) {
const idx at = (outer * $extent + row) * $inner + j;
$T total = $start;
for (idx p = n; p < live && $row_at_p == row;) {
$T next;
$take_span{ next = $update; p += 1; }
total = $combined;
}
$finish}
)";

// A sparse product's update is a row that it picks, times a factor.
constexpr std::string_view kScaledRow =
    "$factors[$n] * $updates[(idx)clamp_row_i32($picks[$n], $last_pick) * $inner + j]";

constexpr std::string_view kTakeSpan =
    "if (p % $span == 0 && p + $span <= live && $row_at_end == row) { next = $part; p += $span; }\nelse ";

class Scatter {
 public:
  Scatter(const compiler::Kernel& kernel, TaskContext& context)
      : kernel_(kernel),
        context_(context),
        dtype_(kernel.node->spec.dtype),
        target_(split_at(kernel.node->spec.shape, 1)),
        indices_(split_at(kernel.inputs[1].spec.shape, 1)),
        is_product_(ir::is_sparse_product(*kernel.node)),
        skips_rows_(kernel.program && compiler::rests_at_zero(*kernel.program)) {
    const Shape& shape = kernel.inputs[1].spec.shape;
    const Strides strides = broadcast_strides(shape, row_major_strides(shape), shape);
    names_ = {{"T", compute_type(dtype_)},
              {"indices", context.pointer(kernel.inputs[1])},
              {"updates", context.pointer(kernel.inputs[2])},
              {"extent", target_.extent},
              {"last", target_.extent - 1},
              {"inner", target_.inner},
              {"count", indices_.extent},
              {"per_outer", strides[0]},
              {"per_n", strides[1]},
              {"per_j", strides[2]},
              {"combined", combined(kernel.node->combine(), dtype_, "total", "next")}};
  }

  std::vector<Task> tasks() {
    if (is_product_) return product();
    store_sums_in(context_.place_of(kernel_.outputs[0]));
    std::vector<Task> all;
    // In place, the result holds the starting values already.
    if (!compiler::overlap({context_.place_of(kernel_.inputs[0])}, {context_.place_of(kernel_.outputs[0])}))
      all.push_back(start());
    if (indices_.extent == 0) return all;
    return joined(all, indices_.extent <= kFewUpdates ? std::vector{by_row()} : by_sorted_update(borrow(0)));
  }

 private:
  /// The combined updates of each `span` sorted positions.
  struct Level {
    std::int64_t span;
    Storage totals;
  };

  std::string code(std::string_view pattern, const std::vector<Substitution>& more = {}) const {
    return expand(pattern, joined(more, names_));
  }

  void store_sums_in(const Storage& sums) {
    sums_ = sums;
    names_.emplace_back("y", pointer_to(sums, stored_type(dtype_)));
  }

  /// An epilogue that rests at zero, as SGD's does, runs on the touched rows alone, and no sums are stored.
  std::vector<Task> product() {
    const bool holds_sums = kernel_.program && !skips_rows_;
    const std::vector<Storage> places = borrow(holds_sums ? kernel_.node->spec.bytes() : 0);
    if (skips_rows_) return by_sorted_update(places);
    store_sums_in(holds_sums ? places.back() : context_.place_of(kernel_.outputs[0]));
    std::vector<Task> all = joined({start()}, by_sorted_update(places));
    if (holds_sums) {
      Task& task = all.emplace_back(Task{.reads = {sums_}});
      task.cover(kernel_.node->spec.size(),
                 code("const $T product = $y[i];\n") + element_statements(*kernel_.program, context_, task));
    }
    return all;
  }

  Task start() const {
    const View& x = kernel_.inputs[0];
    Task task{.writes = {sums_}};
    context_.declare(task, {x}, kernel_.outputs);
    task.cover(kernel_.node->spec.size(),
               text(code("$y[i] = "), context_.pointer(x), x.spec.size() == 1 ? "[0];\n" : "[i];\n"));
    return task;
  }

  Task by_row() const {
    constexpr std::int64_t kManyThreads = 1 << 16;
    const std::int64_t columns = target_.outer * target_.inner;
    const std::int64_t groups =
        std::clamp(kManyThreads / columns, std::int64_t{1}, std::min(target_.extent, indices_.extent));
    Task task{.depth = 8 + indices_.extent};
    context_.declare(task, kernel_.inputs, kernel_.outputs);
    task.cover(columns * groups, code(kByRow, {{"groups", groups}}));
    return task;
  }

  std::string update_at(std::string_view sorted) const {
    return text("(idx)", pointer_to(order_, "i32"),
                code("[line + ($p) * $per_n]", {{"p", std::string(sorted)}}));
  }

  std::string row_at(std::string_view sorted) const {
    return code("clamp_row_i32($indices[line + $n * $per_n], $last)", {{"n", update_at(sorted)}});
  }

  /// How many of the sorted updates count. A sparse product's others are padding, which sorts last.
  std::string live_count() const {
    if (!is_product_) return code("$count");
    return code("(idx)clamp_row_i32($live[0], $count)", {{"live", context_.pointer(kernel_.inputs[5])}});
  }

  /// What `level` has for the span that starts at the sorted position `p`. Null stands for single updates.
  std::string part_of(const Level* level) const {
    if (level == nullptr && is_product_) {
      return code(kScaledRow, {{"n", update_at("p")},
                               {"picks", context_.pointer(kernel_.inputs[3])},
                               {"last_pick", kernel_.inputs[2].spec.shape[1] - 1},
                               {"factors", context_.pointer(kernel_.inputs[4])}});
    }
    if (level == nullptr)
      return code("$updates[(outer * $count + $n) * $inner + j]", {{"n", update_at("p")}});
    return code("$totals[(outer * $positions + p / $span) * $inner + j]",
                {{"totals", pointer_to(level->totals, compute_type(dtype_))},
                 {"positions", indices_.extent / level->span},
                 {"span", level->span}});
  }

  /// A thread for each column of each of `positions`.
  Task task_for(std::int64_t positions, const std::string& body, const std::vector<Level>& levels_read,
                Task task = {}) const {
    task.depth = 8 + 2 * kFanIn;
    task.reach = std::max(task.reach, 2 * indices_.extent);
    task.reads.push_back(order_);
    for (const Level& level : levels_read) task.reads.push_back(level.totals);
    context_.declare(task, {kernel_.inputs.begin() + 1, kernel_.inputs.end()}, {});
    task.cover(target_.outer * positions * target_.inner, code(kPosition, {{"positions", positions}}) + body);
    return task;
  }

  std::vector<std::int64_t> spans() const {
    std::vector<std::int64_t> all;
    for (std::int64_t span = kFanIn; 2 * span <= indices_.extent; span *= kFanIn) all.push_back(span);
    return all;
  }

  /// Workspaces for the order, the sort and each level, and last one of `more_bytes`.
  std::vector<Storage> borrow(std::size_t more_bytes) {
    const auto [outer, count, inner] = indices_;
    std::vector<std::int64_t> sizes(2, 4 * outer * count * inner);
    for (const std::int64_t span : spans())
      sizes.push_back(target_.outer * (count / span) * target_.inner *
                      static_cast<std::int64_t>(size_of(dtype_)));
    sizes.push_back(static_cast<std::int64_t>(more_bytes));
    return context_.borrow_workspaces(sizes);
  }

  std::vector<Task> by_sorted_update(const std::vector<Storage>& places) {
    const std::int64_t count = indices_.extent;
    order_ = places[0];
    std::vector<Task> all = Sort{indices_,
                                 DType::Int32,
                                 context_.place_of(kernel_.inputs[1]),
                                 text("clamp_row_i32($value, ", target_.extent - 1, ")"),
                                 order_,
                                 places[1]}
                                .tasks();
    std::vector<Level> levels;
    std::string take_span;
    for (const std::int64_t span : spans()) {
      const Level level{span, places[2 + levels.size()]};
      const std::string body = code(kSpan, {{"span", span},
                                            {"part_span", span / kFanIn},
                                            {"part", part_of(levels.empty() ? nullptr : &levels.back())},
                                            {"row_at_first", row_at("first")},
                                            {"row_at_last", row_at("last")},
                                            {"spans", pointer_to(level.totals, compute_type(dtype_))}});
      all.emplace_back(task_for(count / span, body, levels)).writes = {level.totals};
      levels.push_back(level);
      take_span.insert(0, code(kTakeSpan, {{"span", span},
                                           {"part", part_of(&level)},
                                           {"row_at_end", row_at(text("p + ", span - 1))}}));
    }
    Task last{.reach = kernel_.node->spec.size()};
    const std::string finish = skips_rows_ ? code("{\nconst idx i = at;\nconst $T product = total;\n") +
                                                 element_statements(*kernel_.program, context_, last) + "}\n"
                                           : code("$y[at] = total;\n");
    if (!skips_rows_) last.writes = {sums_};
    const std::string body = code(kBySortedUpdate, {{"start", skips_rows_ ? "0" : code("$y[at]")},
                                                    {"finish", finish},
                                                    {"live", live_count()},
                                                    {"row_at_n", row_at("n")},
                                                    {"row_before_n", row_at("n - 1")},
                                                    {"row_at_p", row_at("p")},
                                                    {"take_span", take_span},
                                                    {"update", part_of(nullptr)}});
    context_.declare(all.emplace_back(task_for(count, body, levels, std::move(last))), {}, kernel_.outputs);
    return all;
  }

  const compiler::Kernel& kernel_;
  TaskContext& context_;
  DType dtype_;
  AxisSplit target_, indices_;
  bool is_product_, skips_rows_;
  std::vector<Substitution> names_;
  Storage order_, sums_;
};

}  // namespace

std::vector<Task> scatter_tasks(const compiler::Kernel& kernel, TaskContext& context) {
  return Scatter(kernel, context).tasks();
}

}  // namespace stoker::gpu
