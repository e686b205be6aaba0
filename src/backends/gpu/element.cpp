// Element programs. A thread loads all its inputs before it stores anything, so updates in place are safe.
#include "backends/gpu/element.h"

#include <algorithm>

#include "backends/gpu/helpers.h"
#include "graph/convert.h"

namespace stoker::gpu {
namespace {

using compiler::ElementProgram;
using compiler::Instruction;
using ir::Op;

/// From this size on, a thread takes four positions and moves float32 as whole 16-byte words.
constexpr std::int64_t kSmallestVectorised = 4096;

class ElementWriter {
 public:
  ElementWriter(const ElementProgram& program, const TaskContext& context, Task& task, bool is_vectorised)
      : program_(program), context_(context), is_vectorised_(is_vectorised) {
    std::vector<View> outputs;
    for (const auto& output : program.outputs) {
      outputs.push_back(output.view);
      if (context.is_parameter(output.view) && guard_.empty()) guard_ = unless_failed(context.checks(), task);
    }
    context.declare(task, program.inputs, outputs);
  }

  /// For position `i`, which is lane `lane` of the thread's words if it has any.
  std::string statements() const {
    std::string code;
    for (std::size_t id = 0; id < program_.code.size(); ++id) {
      code += text("const ", compute_type(program_.code[id].dtype), " v", id, " = ",
                   expression(program_.code[id]), ";\n");
    }
    std::string stores;
    for (std::size_t n = 0; n < program_.outputs.size(); ++n) {
      const auto& [id, view, padding] = program_.outputs[n];
      stores += text(moves_words(view) ? text("out", n, "[lane]") : element_at(view, "i", context_), " = ",
                     encode(view.spec.dtype, text("v", id)), ";\n");
    }
    return code + (guard_.empty() ? stores : text(guard_, "{\n", stores, "}\n"));
  }

  std::string statements_for_four(const std::string& before = {}) const {
    std::string loads;
    std::string stores;
    for (std::size_t n = 0; n < program_.inputs.size(); ++n) {
      if (!moves_words(program_.inputs[n])) continue;
      loads += expand(
          "const float4 word$n = *(GLOBAL float4*)&$from;\nconst f32 in$n[4] = {word$n.x, word$n.y, "
          "word$n.z, word$n.w};\n",
          {{"n", n}, {"from", element_at(program_.inputs[n], "first", context_)}});
    }
    for (std::size_t n = 0; n < program_.outputs.size(); ++n) {
      if (!moves_words(program_.outputs[n].view)) continue;
      loads += text("f32 out", n, "[4] = {0, 0, 0, 0};\n");
      stores += expand(
          "word.x = out$n[0], word.y = out$n[1], word.z = out$n[2], word.w = out$n[3];\n*(GLOBAL "
          "float4*)&$to = word;\n",
          {{"n", n}, {"to", element_at(program_.outputs[n].view, "first", context_)}});
    }
    if (!stores.empty()) stores = text(guard_, "{\nfloat4 word;\n", stores, "}\n");
    return text("const idx first = 4 * i;\n", loads,
                "#pragma unroll\nfor (int lane = 0; lane < 4; ++lane) {\nconst idx "
                "i = first + lane;\n",
                before, statements(), "}\n", stores);
  }

 private:
  bool moves_words(const View& view) const {
    const auto [shape, strides] = compiler::StridedAxes(view.spec.shape, view.strides);
    const auto is_whole = [](std::int64_t elements) { return elements % 4 == 0; };
    return is_vectorised_ && view.spec.dtype == DType::Float32 && strides.back() == 1 &&
           is_whole(shape.back()) && std::all_of(strides.begin(), strides.end() - 1, is_whole) &&
           context_.place_of(view).offset % 16 == 0;
  }

  std::string load(int input) const {
    const View& view = program_.inputs[input];
    if (moves_words(view)) return text("in", input, "[lane]");
    return decode(view.spec.dtype, element_at(view, "i", context_));
  }

  std::string expression(const Instruction& instruction) const {
    if (instruction.op == Op::Parameter) return load(instruction.operands[0]);
    return expression_of(program_, instruction, [](int id) { return text("v", id); });
  }

  const ElementProgram& program_;
  const TaskContext& context_;
  bool is_vectorised_;
  std::string guard_;
};

}  // namespace

std::string element_at(const View& view, const std::string& position, const TaskContext& context) {
  return text(context.pointer(view), "[", strided_offset({view.spec.shape, view.strides}, position), "]");
}

std::string expression_of(const ElementProgram& program, const Instruction& instruction,
                          FunctionRef<std::string(int)> name_of) {
  const auto operand = [&](std::size_t i) { return name_of(instruction.operands[i]); };
  const DType dtype = instruction.dtype;
  switch (instruction.op) {
    case Op::Constant: return literal(dtype, instruction.bits.data());
    case Op::Result: return "product";
    case Op::Iota: return "i";
    case Op::Copy:
    case Op::StopGradient: return operand(0);
    case Op::Cast: return convert(program.code[instruction.operands[0]].dtype, dtype, operand(0));
    case Op::Select: return text(operand(0), " ? ", operand(1), " : ", operand(2));
    case Op::Threefry: return text("threefry_u32(", operand(0), ", ", operand(1), ", ", operand(2), ")");
    case Op::Uniform: return text("uniform_u32(", operand(0), ", ", operand(1), ", ", operand(2), ")");
    default: break;
  }
  const std::string call =
      text(tabled_function(instruction.op, program.code[instruction.operands[0]].dtype), "(", operand(0),
           instruction.operands.size() == 2 ? ", " + operand(1) : "", ")");
  return ir::table_row(instruction.op).gives_bool ? call : decode(dtype, encode(dtype, call));
}

std::string element_statements(const ElementProgram& program, const TaskContext& context, Task& task) {
  return ElementWriter(program, context, task, false).statements();
}

std::string element_statements_for_four(const ElementProgram& program, const std::string& before,
                                        const TaskContext& context, Task& task) {
  return ElementWriter(program, context, task, true).statements_for_four(before);
}

std::string delivery_statements(const compiler::Kernel& kernel, const TaskContext& context, Task& task) {
  if (kernel.program) return element_statements(*kernel.program, context, task);
  context.declare(task, {}, kernel.outputs);
  return context.pointer(kernel.outputs[0]) + "[i] = product;\n";
}

Task element_task(const ElementProgram& program, const TaskContext& context) {
  const bool is_vectorised = program.size >= kSmallestVectorised && program.size % 4 == 0;
  Task task{.reach = program.size};
  const ElementWriter writer(program, context, task, is_vectorised);
  task.cover(is_vectorised ? program.size / 4 : program.size,
             is_vectorised ? writer.statements_for_four() : writer.statements());
  task.depth = is_vectorised ? 32 : 16;
  return task;
}

}  // namespace stoker::gpu
