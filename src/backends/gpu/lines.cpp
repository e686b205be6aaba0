// Element programs that reduce. A group of threads takes a line through the whole program, and keeps in
// registers what it needs again after a reduction.
#include "backends/gpu/lines.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/element.h"
#include "backends/gpu/helpers.h"

namespace stoker::gpu {
namespace {

using compiler::ElementProgram;
using compiler::Instruction;
using ir::Op;

// Threads beyond the last line repeat it, and store nothing.
constexpr std::string_view kFindLine = R"(const bool has_line = block * $lines + slot < $line_count;
const idx line = has_line ? block * $lines + slot : $line_count - 1;
const idx start = line / $inner * $extent * $inner + line % $inner;
LOCAL f32* const totals = (LOCAL f32*)shared + slot;
)";

constexpr std::string_view kEachElement = R"(#pragma unroll
for (int n = 0; n < $held; ++n) {
if (member + n * $group < $extent) {
const idx i = start + (idx)(member + n * $group) * $inner;
$body}
}
)";

constexpr std::string_view kPostTotal = "totals[$area + member * $lines] = $v;\n";
constexpr std::string_view kNarrowTotals = R"(if (member < $last_totals) {
for (int n = member + $last_totals; n < $group; n += $last_totals) $v = $combined;
totals[$area + member * $lines] = $v;
}
)";
constexpr std::string_view kTakeTotals = R"($v = totals[$area];
for (int n = 1; n < $last_totals; ++n) $v = $combined;
)";

std::int64_t power_of_two_from(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

std::int64_t largest_group(std::int64_t inner) {
  return kBlockThreads / std::min<std::int64_t>(power_of_two_from(inner), 32);
}

/// A stage has the values of whole lines that it can know, a pass over the elements, and the reductions that
/// this pass feeds.
class LineWriter {
 public:
  LineWriter(const ElementProgram& program, const TaskContext& context)
      : program_(program),
        context_(context),
        sharing_(program.lines->extent, program.lines->inner),
        is_of_line_(program.find_line_values()),
        stages_(program.code.size()),
        is_held_(program.code.size()) {
    const auto [outer, extent, inner] = *program.lines;
    names_ = {{"extent", extent},
              {"inner", inner},
              {"line_count", outer * inner},
              {"group", sharing_.group},
              {"lines", sharing_.lines},
              {"held", held()},
              {"last_totals", std::min(sharing_.group, LineSharing::kLastTotals)}};
    assign_stages();
  }

  Task task() {
    const auto [outer, extent, inner] = *program_.lines;
    const int stages = std::ranges::max(stages_) + 1;
    Task task{.code = sharing_.declaration() + expand(kFindLine, names_),
              .blocks = ceil_div(outer * inner, sharing_.lines),
              .depth = stages * (16 + 2 * held()),
              .reach = program_.size + kBlockThreads};
    for (int stage = 0; stage < stages; ++stage)
      task.code += line_values(stage) + pass(stage) + reductions(stage);
    task.shared_bytes = 4L * kBlockThreads * std::max(areas_, 1);
    context_.declare(task, program_.inputs, {});
    for (const auto& output : program_.outputs) context_.declare(task, {}, {output.view});
    return task;
  }

 private:
  int count() const { return static_cast<int>(program_.code.size()); }
  std::int64_t held() const { return ceil_div(program_.lines->extent, sharing_.group); }
  bool reduces(int id) const { return program_.code[id].op == Op::Reduce; }
  std::span<const int> operands_of(int id) const {
    return program_.code[id].op == Op::Parameter ? std::span<const int>() : program_.code[id].operands;
  }
  /// The stage in which it reads its operands.
  int reading_stage(int id) const { return stages_[id] - (reduces(id) ? 1 : 0); }
  std::string name_of(int id) const { return text("v", id, is_held_[id] ? "[n]" : ""); }

  /// Reductions are as early as they can be, and elements as late, so that few have to be held.
  void assign_stages() {
    for (int id = 0; id < count(); ++id) {
      for (const int operand : operands_of(id)) stages_[id] = std::max(stages_[id], stages_[operand]);
      stages_[id] += reduces(id) ? 1 : 0;
    }
    std::vector<std::vector<int>> uses(count());
    for (int id = count() - 1; id >= 0; --id) {
      if (!is_of_line_[id] && !uses[id].empty()) {
        stages_[id] = std::ranges::min(uses[id]);
        is_held_[id] = std::ranges::max(uses[id]) > stages_[id];
      }
      for (const int operand : operands_of(id)) uses[operand].push_back(reading_stage(id));
    }
  }

  std::string definition(int id, const std::string& position) const {
    const Instruction& step = program_.code[id];
    const std::string value =
        step.op == Op::Parameter
            ? decode(step.dtype, element_at(program_.inputs[step.operands[0]], position, context_))
            : expression_of(program_, step, [&](int operand) { return name_of(operand); });
    return text(is_held_[id] ? "" : text("const ", compute_type(step.dtype), " "), name_of(id), " = ", value,
                ";\n");
  }

  std::string stores(int stage, bool of_lines) const {
    std::string code;
    for (const auto& [id, view, padding] : program_.outputs) {
      if (stages_[id] != stage || (view.spec.size() != program_.size) != of_lines) continue;
      code += text(element_at(view, of_lines ? "line" : "i", context_), " = ",
                   encode(view.spec.dtype, name_of(id)), ";\n");
    }
    return code.empty() ? "" : text("if (has_line", of_lines ? " && member == 0" : "", ") {\n", code, "}\n");
  }

  std::string line_values(int stage) const {
    std::string code;
    for (int id = 0; id < count(); ++id) {
      if (stages_[id] == stage && is_of_line_[id] && !reduces(id)) code += definition(id, "line");
    }
    return code + stores(stage, true);
  }

  std::string pass(int stage) const {
    std::string declarations;
    std::string body;
    for (int id = 0; id < count(); ++id) {
      if (reading_stage(id) != stage) continue;
      const Instruction& step = program_.code[id];
      if (reduces(id)) {
        const std::string next = name_of(step.operands[0]);
        declarations += text("f32 v", id, " = 0;\n");
        body += text("v", id, " = n == 0 ? ", next, " : ",
                     combined(step.combine, step.dtype, name_of(id), next), ";\n");
      } else if (!is_of_line_[id]) {
        if (is_held_[id]) declarations += text(compute_type(step.dtype), " v", id, "[", held(), "] = {0};\n");
        body += definition(id, "i");
      }
    }
    body += stores(stage, false);
    return body.empty() ? "" : declarations + expand(kEachElement, joined({{"body", body}}, names_));
  }

  /// Every member ends with the totals of its line.
  std::string reductions(int stage) {
    std::string post;
    std::string narrow;
    std::string take;
    for (int id = 0; id < count() && sharing_.group > 1; ++id) {
      if (!reduces(id) || reading_stage(id) != stage) continue;
      const int area = kBlockThreads * areas_++;
      const std::string next = text("totals[", area, " + n * ", sharing_.lines, "]");
      const std::vector<Substitution> names =
          joined({{"v", name_of(id)},
                  {"area", area},
                  {"combined", combined(program_.code[id].combine, DType::Float32, name_of(id), next)}},
                 names_);
      post += expand(kPostTotal, names);
      narrow += expand(kNarrowTotals, names);
      take += expand(kTakeTotals, names);
    }
    if (post.empty()) return {};
    return text(post, "BARRIER;\n", sharing_.group > LineSharing::kLastTotals ? narrow + "BARRIER;\n" : "",
                take);
  }

  const ElementProgram& program_;
  const TaskContext& context_;
  LineSharing sharing_;
  std::vector<bool> is_of_line_;
  std::vector<int> stages_;  // the first in which each value is known
  std::vector<bool> is_held_;
  std::vector<Substitution> names_;
  int areas_ = 0;  // of shared memory, one for each reduction
};

}  // namespace

LineSharing::LineSharing(std::int64_t length, std::int64_t inner)
    : group(length <= 16 ? 1 : std::min(power_of_two_from(length / 8), largest_group(inner))),
      lines(kBlockThreads / group),
      is_along_rows(inner == 1) {}

std::string LineSharing::declaration() const {
  return is_along_rows ? text("const int member = t % ", group, ", slot = t / ", group, ";\n")
                       : text("const int member = t / ", lines, ", slot = t % ", lines, ";\n");
}

std::int64_t longest_held_line(std::int64_t inner) { return 16 * largest_group(inner); }

Task line_task(const ElementProgram& program, const TaskContext& context) {
  return LineWriter(program, context).task();
}

}  // namespace stoker::gpu
