#include "compile/plan.h"

#include <algorithm>

#include "graph/print.h"
#include "graph/shapes.h"
#include "graph/text.h"

namespace stoker::compiler {
namespace {

void describe_into(std::string& lines, const Plan& plan, const std::string& indent) {
  for (const Kernel& kernel : plan.kernels) {
    lines += indent + describe_operations(kernel) + " ->";
    for (const View& view : kernel.writes()) lines += text(" ", view.spec);
    for (const ir::Origin& origin : kernel.origins) lines += " | " + ir::origin_text(origin);
    lines += '\n';
    for (const Plan& region : kernel.regions) describe_into(lines, region, indent + "  ");
  }
}

}  // namespace

bool overlap(const std::vector<Storage>& some, const std::vector<Storage>& others) {
  return std::ranges::any_of(some, [&](const Storage& a) {
    return std::ranges::any_of(others, [&](const Storage& b) {
      return a.binding == b.binding && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
    });
  });
}

bool Kernel::does_nothing() const {
  const bool has_effects = node && ir::has_results(node->op);
  return !has_effects &&
         std::ranges::all_of(writes(), [](const View& view) { return view.spec.size() == 0; });
}

bool View::is_dense() const { return is_row_major(spec.shape, strides); }

StridedAxes::StridedAxes(Shape extents, Strides steps)
    : shape(std::move(extents)), strides(std::move(steps)) {
  merge_axes(shape, strides);
}

StridedAxes::StridedAxes(const View& view, int first, int last)
    : StridedAxes(Shape(view.spec.shape.begin() + first, view.spec.shape.begin() + last),
                  Strides(view.strides.begin() + first, view.strides.begin() + last)) {}

StridedAxes::StridedAxes(const View& view, const Axes& axes)
    : StridedAxes(picked(view.spec.shape, axes), picked(view.strides, axes)) {}

LeftOperand LeftOperand::of(const ir::Node& matmul, const View& view) {
  const int rank = rank_of(view.spec.shape);
  const int first_row = rank_of(matmul.spec.shape) - 2;
  const int first_depth = first_row + ir::row_axes_of(matmul);
  return {{view, 0, first_row}, {view, first_row, first_depth}, {view, first_depth, rank}};
}

std::vector<bool> ElementProgram::find_line_values() const {
  std::vector<bool> is_of_line(code.size());
  for (std::size_t id = 0; lines && id < code.size(); ++id) {
    const Instruction& step = code[id];
    if (step.op == ir::Op::Parameter) {
      is_of_line[id] = inputs[step.operands[0]].spec.size() != size;
    } else if (step.op != ir::Op::Iota) {
      is_of_line[id] = step.op == ir::Op::Reduce ||
                       std::ranges::all_of(step.operands, [&](int operand) { return is_of_line[operand]; });
    }
  }
  return is_of_line;
}

ir::Specs Kernel::input_specs() const {
  if (program && program->is_prologue)
    return {
        {node->spec.dtype, with_extent(node->spec.shape, node->axis(), program->size / node->spec.size())}};
  ir::Specs specs;
  for (const View& input : inputs) specs.push_back(input.spec);
  return specs;
}

std::vector<View> Kernel::reads() const {
  std::vector<View> views = inputs;
  if (program) views.insert(views.end(), program->inputs.begin(), program->inputs.end());
  return views;
}

std::vector<View> Kernel::writes() const {
  std::vector<View> views = outputs;
  if (program) {
    for (const auto& output : program->outputs)
      views.push_back(output.padding ? output.padding->whole : output.view);
  }
  return views;
}

std::string describe_operations(const Kernel& kernel) {
  std::string line;
  if (kernel.node)
    line = ir::has_results(kernel.node->op) && !kernel.node->label.empty() ? kernel.node->label
                                                                           : ir::name_of(kernel.node->op);
  if (!kernel.program) return line;
  std::string names;
  for (const Instruction& instruction : kernel.program->code) {
    if (ir::is_elementwise(instruction.op) || instruction.op == ir::Op::Reduce)
      names += text(names.empty() ? "" : " ", ir::name_of(instruction.op));
  }
  for (const auto& output : kernel.program->outputs) {
    if (output.padding) names += names.empty() ? "pad" : " pad";
  }
  if (kernel.program->is_prologue) return text("[", names, "] ", line);
  return text(line, line.empty() ? "[" : " [", names, "]");
}

std::string describe(const Plan& plan) {
  std::string lines;
  describe_into(lines, plan, "");
  return lines;
}

}  // namespace stoker::compiler
