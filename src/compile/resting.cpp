#include "compile/resting.h"

#include <algorithm>

namespace stoker::compiler {

bool rests_at_zero(const ElementProgram& program) {
  using ir::Op;
  constexpr int kZero = -1;
  constexpr int kUnknown = -2;
  std::vector<int> values;  // one of those, or the input that it equals
  for (const Instruction& instruction : program.code) {
    const auto operand = [&](std::size_t i) { return values[instruction.operands[i]]; };
    const auto value = [&] {
      switch (instruction.op) {
        case Op::Result: return kZero;
        case Op::Parameter: return instruction.operands[0];
        case Op::Copy: return operand(0);
        case Op::Add: return operand(0) == kZero ? operand(1) : operand(1) == kZero ? operand(0) : kUnknown;
        case Op::Subtract: return operand(1) == kZero ? operand(0) : kUnknown;
        case Op::Multiply: return operand(0) == kZero || operand(1) == kZero ? kZero : kUnknown;
        case Op::Cast:
        case Op::Negative:
        case Op::Square:
        case Op::Divide: return operand(0) == kZero ? kZero : kUnknown;
        case Op::Select: return operand(1) == operand(2) ? operand(1) : kUnknown;
        default: return kUnknown;
      }
    };
    values.push_back(value());
  }
  return std::ranges::all_of(program.outputs, [&](const auto& output) {
    const int input = values[output.instruction];
    return input >= 0 && program.inputs[input].storage == output.view.storage;
  });
}

}  // namespace stoker::compiler
