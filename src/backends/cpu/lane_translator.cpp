// Chooses lane instructions for an element program, and a place for each of its values.
//
// The choice for an op depends on its dtype alone, never on its neighbours, so fusion keeps every bit.
#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cpu/lane_program.h"
#include "backends/cpu/scalar_functions.h"
#include "graph/shapes.h"

namespace stoker::cpu {
namespace {

using compiler::ElementProgram;
using compiler::Instruction;
using compiler::View;
using ir::Op;
using Kind = LanePointer::Kind;

constexpr int kNowhere = -1;
constexpr std::int64_t kLongestCycle = 4096;
/// Streams of so many positions have left the first cache since they were last used.
constexpr std::int64_t kBeyondTheCache = 1 << 15;

std::int64_t bytes_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }
bool fits_lane(DType dtype) { return size_of(compute_dtype(dtype)) == 4; }
bool is_narrow(DType dtype) { return compute_dtype(dtype) != dtype; }

/// Ops whose result needs no rounding or wrapping to be of its operands' narrow dtype.
bool stays_in_dtype(Op op) {
  return (op >= Op::Equal && op <= Op::BitwiseXor) || op == Op::Select || op == Op::Maximum ||
         op == Op::Minimum;
}

struct FloatForm {
  LaneOp op;
  std::optional<LaneOp> mirrored;  // with the second operand in the accumulator
};

std::optional<FloatForm> float_form(Op op) {
  switch (op) {
    case Op::Negative: return FloatForm{LaneOp::Negative};
    case Op::Abs: return FloatForm{LaneOp::Abs};
    case Op::Square: return FloatForm{LaneOp::Square};
    case Op::Sqrt: return FloatForm{LaneOp::Sqrt};
    case Op::Relu: return FloatForm{LaneOp::Relu};
    case Op::Maximum: return FloatForm{LaneOp::Maximum};
    case Op::Minimum: return FloatForm{LaneOp::Minimum};
    case Op::Add: return FloatForm{LaneOp::Add, LaneOp::Add};
    case Op::Subtract: return FloatForm{LaneOp::Subtract, LaneOp::SubtractFrom};
    case Op::Multiply: return FloatForm{LaneOp::Multiply, LaneOp::Multiply};
    case Op::Divide: return FloatForm{LaneOp::Divide, LaneOp::DivideInto};
    case Op::Equal: return FloatForm{LaneOp::Equal, LaneOp::Equal};
    case Op::NotEqual: return FloatForm{LaneOp::NotEqual, LaneOp::NotEqual};
    case Op::Less: return FloatForm{LaneOp::Less, LaneOp::Greater};
    case Op::LessEqual: return FloatForm{LaneOp::LessEqual, LaneOp::GreaterEqual};
    case Op::Greater: return FloatForm{LaneOp::Greater, LaneOp::Less};
    case Op::GreaterEqual: return FloatForm{LaneOp::GreaterEqual, LaneOp::LessEqual};
    default: return std::nullopt;
  }
}

class Translator {
 public:
  Translator(const ElementProgram& source, const JobContext& context, LaneProgram& target)
      : source_(source), context_(context), target_(target), values_(source.code.size()) {}

  void run() {
    add_pointer({Kind::Product});
    for (const Instruction& instruction : source_.code) {
      if (instruction.op == Op::Parameter) continue;
      for (const int operand : instruction.operands) ++values_[operand].uses_left;
    }
    for (const auto& output : source_.outputs) ++values_[output.instruction].uses_left;
    if (source_.is_prologue) ++values_.back().uses_left;

    // Leaves first: reading one may take a call, which would cost the accumulator.
    for (int id = 0; id < std::ssize(values_); ++id) place_leaf(id);
    std::vector<const ElementProgram::Output*> postponed;
    for (int id = 0; id < std::ssize(values_); ++id) {
      if (ir::is_elementwise(source_.code[id].op)) compute(id);
      for (const auto& output : source_.outputs) {
        if (output.instruction != id) continue;
        if (is_still_read(output.view)) {
          postponed.push_back(&output);
        } else {
          write(output);
        }
      }
    }
    for (const auto* output : postponed) write(*output);
    if (source_.is_prologue) {
      load(static_cast<int>(values_.size()) - 1);
      emit({.op = LaneOp::Store, .out = 0});
      target_.pointers[0].step = sizeof(float);
    }
    finish();
  }

 private:
  struct Place {
    int pointer = kNowhere;  // where the value is in memory, in its compute dtype
    bool is_uniform = false;
    int uses_left = 0;
  };

  DType dtype_of(int id) const { return source_.code[id].dtype; }

  // Pointers and slots

  std::uint16_t add_pointer(LanePointer pointer) {
    target_.pointers.push_back(pointer);
    return static_cast<std::uint16_t>(target_.pointers.size() - 1);
  }

  std::uint16_t stream_of(const View& view) {
    return add_pointer({Kind::Stream, context_.address_of(view), bytes_of(view.spec.dtype)});
  }

  std::uint16_t take_slot() {
    if (free_slots_.empty()) return add_pointer({Kind::Slot, {0, target_.slot_count++}});
    const std::uint16_t slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }

  void release(int pointer) {
    if (pointer != kNowhere && target_.pointers[pointer].kind == Kind::Slot) free_slots_.push_back(pointer);
  }

  void consume(int id) {
    if (--values_[id].uses_left == 0) release(values_[id].pointer);
  }

  bool is_still_read(const View& output) const {
    for (int id = 0; id < std::ssize(values_); ++id) {
      const Instruction& leaf = source_.code[id];
      if (leaf.op == Op::Parameter && values_[id].uses_left > 0 &&
          source_.inputs[leaf.operands[0]].storage == output.storage)
        return true;
    }
    return false;
  }

  // The accumulator

  void emit(LaneInstruction instruction, double nanoseconds = 0.015) {
    target_.code.push_back(instruction);
    target_.nanoseconds_per_position += nanoseconds;
  }

  std::uint16_t in_memory(int id) {
    if (values_[id].pointer == kNowhere) {
      values_[id].pointer = take_slot();
      emit({.op = LaneOp::Store, .out = static_cast<std::uint16_t>(values_[id].pointer)});
    }
    return values_[id].pointer;
  }

  /// Saves the accumulator if it has more uses than the `spent` that are about to be made of it.
  void give_up_accumulator(int spent = 0) {
    if (in_accumulator_ != kNowhere && values_[in_accumulator_].uses_left > spent) in_memory(in_accumulator_);
    in_accumulator_ = kNowhere;
  }

  void emit_with_operand(LaneOp op, int id) {
    emit({.op = values_[id].is_uniform ? uniform_variant(op) : op, .a = in_memory(id)});
  }

  void load(int id) {
    if (in_accumulator_ == id) return;
    give_up_accumulator();
    emit_with_operand(LaneOp::Load, id);
    in_accumulator_ = id;
  }

  /// Loads a value that the next instruction will overwrite.
  void load_to_spend(int id) {
    load(id);
    give_up_accumulator(1);
  }

  // Calls

  /// The value with an element per position, as calls need it.
  std::uint16_t spread(int id, std::vector<int>& borrowed) {
    if (!values_[id].is_uniform) return in_memory(id);
    const DType dtype = compute_dtype(dtype_of(id));
    const std::uint16_t slot = take_slot();
    borrowed.push_back(slot);
    if (fits_lane(dtype)) {
      load(id);
      emit({.op = LaneOp::Store, .out = slot});
    } else {
      emit_call({.op = LaneOp::Convert, .a = in_memory(id), .out = slot, .convert = converter(dtype, dtype)});
    }
    return slot;
  }

  void emit_call(LaneInstruction instruction, double nanoseconds = 0.2) {
    give_up_accumulator();
    emit(instruction, nanoseconds);
  }

  void emit_convert(std::uint16_t from, DType from_dtype, std::uint16_t to, DType to_dtype) {
    const Converter simd = context_.simd().words->converter(from_dtype, to_dtype);
    emit_call({.op = LaneOp::Convert,
               .a = from,
               .out = to,
               .stride = bytes_of(from_dtype),
               .convert = simd != nullptr ? simd : converter(from_dtype, to_dtype)});
  }

  /// Converts to the compute form of `to_dtype`, by way of its stored form where that is narrower.
  void emit_cast(std::uint16_t from, DType from_dtype, std::uint16_t to, DType to_dtype) {
    if (!is_narrow(to_dtype)) return emit_convert(from, from_dtype, to, to_dtype);
    const std::uint16_t narrow = take_slot();
    emit_convert(from, from_dtype, narrow, to_dtype);
    emit_convert(narrow, to_dtype, to, compute_dtype(to_dtype));
    release(narrow);
  }

  // Values

  void place_leaf(int id) {
    const Instruction& leaf = source_.code[id];
    Place& place = values_[id];
    if (leaf.op == Op::Result) {
      place.pointer = 0;
      target_.pointers[0].step = bytes_of(leaf.dtype);
    } else if (leaf.op == Op::Constant) {
      converter(leaf.dtype, compute_dtype(leaf.dtype))(target_.constants.emplace_back().data(),
                                                       leaf.bits.data(), 0, 1);
      place.pointer = add_pointer({Kind::Constant, {0, std::ssize(target_.constants) - 1}});
      place.is_uniform = true;
    } else if (leaf.op == Op::Parameter) {
      place_input(source_.inputs[leaf.operands[0]], place);
    }
  }

  const runtime::HostReader& reader_of(const View& view) {
    Strides byte_strides = view.strides;
    for (std::int64_t& stride : byte_strides) stride *= bytes_of(view.spec.dtype);
    return target_.readers.emplace_back(HostView{nullptr, view.spec, byte_strides},
                                        compute_dtype(view.spec.dtype));
  }

  void place_input(const View& view, Place& place) {
    const DType dtype = view.spec.dtype;
    if (view.is_dense()) {
      const std::uint16_t stream = stream_of(view);
      place.pointer = is_narrow(dtype) ? take_slot() : stream;
      if (is_narrow(dtype)) emit_convert(stream, dtype, place.pointer, compute_dtype(dtype));
      return;
    }
    if (const std::int64_t period = source_.size / view.spec.shape[0];
        view.strides[0] == 0 && period > 1 && period <= kLongestCycle &&
        source_.size >= 4 * (period + kMostTilePositions)) {
      place.pointer = add_pointer(
          {Kind::Cycle, context_.address_of(view), bytes_of(compute_dtype(dtype)), period, &reader_of(view)});
      target_.cycle_bytes += bytes_of_cycle(target_.pointers.back());
      return;
    }
    const std::uint16_t base = add_pointer({Kind::Fixed, context_.address_of(view)});
    place.is_uniform = !is_narrow(dtype) && view.strides == Strides{0};
    if (place.is_uniform) {
      place.pointer = base;
      return;
    }
    const std::uint16_t slot = take_slot();
    place.pointer = slot;
    if (size_of(dtype) == 4 || dtype == DType::BFloat16) {
      emit_call({.op = dtype == DType::BFloat16 ? LaneOp::ReadBfloat16Rows : LaneOp::ReadRows,
                 .a = base,
                 .out = slot,
                 .stride = view.strides.back(),
                 .columns = view.spec.shape.back(),
                 .rows = &target_.row_axes.emplace_back(view, 0, rank_of(view.spec.shape) - 1)},
                std::abs(view.strides.back()) > 1 ? 0.5 : 0.04);
    } else {
      emit_call({.op = LaneOp::Read, .a = base, .out = slot, .reader = &reader_of(view)}, 0.5);
    }
  }

  void compute(int id) {
    const Instruction& instruction = source_.code[id];
    const bool in_lanes = compute_in_lanes(instruction);
    if (in_lanes) {
      in_accumulator_ = id;
    } else {
      values_[id].pointer = compute_by_call(instruction);
    }
    for (const int operand : instruction.operands) consume(operand);

    const bool is_exact = instruction.op == Op::Copy || instruction.op == Op::StopGradient ||
                          instruction.op == Op::Cast || stays_in_dtype(instruction.op);
    if (instruction.dtype == DType::BFloat16 && (!is_exact || (in_lanes && instruction.op == Op::Cast))) {
      round_to_bfloat16(id);
    } else if (is_narrow(instruction.dtype) && !is_exact) {
      const std::uint16_t slot = in_memory(id);
      emit_cast(slot, compute_dtype(instruction.dtype), slot, instruction.dtype);
    }
  }

  void round_to_bfloat16(int id) {
    // Writing it out rounds it too.
    if (values_[id].uses_left ==
        std::ranges::count(source_.outputs, id, &ElementProgram::Output::instruction))
      return;
    load(id);
    release(std::exchange(values_[id].pointer, kNowhere));
    emit({.op = LaneOp::RoundToBfloat16});
  }

  bool compute_in_lanes(const Instruction& instruction) {
    const auto& operands = instruction.operands;
    if (operands.empty() || !fits_lane(instruction.dtype) || !fits_lane(dtype_of(operands.back())))
      return false;
    const DType from = compute_dtype(dtype_of(operands.back()));
    switch (instruction.op) {
      case Op::Copy:
      case Op::StopGradient: load_to_spend(operands[0]); return true;
      case Op::Cast: {
        const bool is_int_to_float = from == DType::Int32 && instruction.dtype == DType::Float32;
        const bool is_rounding = from == DType::Float32 && instruction.dtype == DType::BFloat16;
        if (from != instruction.dtype && !is_int_to_float && !is_rounding) return false;
        load_to_spend(operands[0]);
        if (is_int_to_float) emit({.op = LaneOp::IntToFloat});
        return true;
      }
      case Op::Select:
        load_to_spend(operands[0]);
        emit({.op = LaneOp::Select,
              .a_is_uniform = values_[operands[1]].is_uniform,
              .b_is_uniform = values_[operands[2]].is_uniform,
              .a = in_memory(operands[1]),
              .b = in_memory(operands[2])});
        return true;
      default: break;
    }
    const std::optional<FloatForm> form = from == DType::Float32 ? float_form(instruction.op) : std::nullopt;
    if (!form) return false;
    const bool mirror = operands.size() == 2 && form->mirrored && in_accumulator_ == operands[1];
    load_to_spend(operands[mirror ? 1 : 0]);
    if (operands.size() == 1) {
      emit({.op = form->op});
    } else {
      emit_with_operand(mirror ? *form->mirrored : form->op, operands[mirror ? 0 : 1]);
    }
    return true;
  }

  std::uint16_t compute_by_call(const Instruction& instruction) {
    const auto& operands = instruction.operands;
    std::vector<int> borrowed;
    std::vector<std::uint16_t> in;
    for (const int operand : operands) in.push_back(spread(operand, borrowed));
    const std::uint16_t out = take_slot();
    if (instruction.op == Op::Iota) {
      emit_call({.op = LaneOp::Iota, .out = out, .stride = bytes_of(instruction.dtype)});
      return out;
    }
    const DType from = compute_dtype(dtype_of(operands.back()));
    if (instruction.op == Op::Copy || instruction.op == Op::StopGradient || instruction.op == Op::Cast) {
      emit_cast(in[0], from, out, instruction.dtype);
    } else {
      const TileFunction simd =
          from == DType::Float32 || instruction.op == Op::Threefry || instruction.op == Op::Uniform
              ? context_.simd().math->find(instruction.op)
              : context_.simd().words->find(instruction.op, from);
      in.resize(3, in[0]);
      emit_call({.op = LaneOp::Call,
                 .a = in[0],
                 .b = in[1],
                 .c = in[2],
                 .out = out,
                 .call = simd != nullptr ? simd : scalar_function(instruction.op, from)},
                simd != nullptr ? 0.3 : 1);
    }
    for (const int slot : borrowed) release(slot);
    return out;
  }

  void write(const ElementProgram::Output& output) {
    const int id = output.instruction;
    const std::uint16_t stream = stream_of(output.view);
    if (size_of(dtype_of(id)) == 4) {
      load(id);
      emit({.op = LaneOp::Store, .out = stream}, 0.05);
      if (values_[id].pointer == kNowhere) values_[id].pointer = stream;
    } else {
      emit_convert(in_memory(id), compute_dtype(dtype_of(id)), stream, dtype_of(id));
    }
    consume(id);
  }

  /// Puts the streams first in the pointer table, and sizes the slots.
  void finish() {
    std::vector<LanePointer>& pointers = target_.pointers;
    std::vector<std::uint16_t> order(pointers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int i) { return std::pair(pointers[i].kind, i); });
    std::vector<std::uint16_t> moved_to(pointers.size());
    for (std::size_t i = 0; i < order.size(); ++i) moved_to[order[i]] = i;
    for (LaneInstruction& instruction : target_.code) {
      for (std::uint16_t* operand : {&instruction.a, &instruction.b, &instruction.c, &instruction.out})
        *operand = moved_to[*operand];
    }
    const std::vector<LanePointer> unsorted = pointers;
    for (std::size_t i = 0; i < order.size(); ++i) pointers[i] = unsorted[order[i]];
    target_.stream_count = static_cast<int>(
        std::ranges::count_if(pointers, [](const auto& p) { return p.kind <= Kind::Cycle; }));

    constexpr std::int64_t kVectorOfSlack = 64;
    std::int64_t widest = 4;
    for (const Instruction& instruction : source_.code)
      widest = std::max(widest, bytes_of(instruction.dtype));
    target_.slot_bytes = kMostTilePositions * widest + kVectorOfSlack;
    target_.kernels = context_.simd().lanes;
  }

  const ElementProgram& source_;
  const JobContext& context_;
  LaneProgram& target_;
  std::vector<Place> values_;
  std::vector<std::uint16_t> free_slots_;
  int in_accumulator_ = kNowhere;
};

std::vector<LaneRole> roles_of(const LaneProgram& program, std::int64_t size) {
  std::vector<LaneRole> roles;
  for (const LanePointer& pointer : program.pointers) {
    const bool is_far = pointer.kind == Kind::Stream && size >= kBeyondTheCache;
    roles.push_back(pointer.kind == Kind::Slot ? LaneRole::Temporary
                    : is_far                   ? LaneRole::Prefetched
                                               : LaneRole::Other);
  }
  return roles;
}

}  // namespace

std::shared_ptr<const LaneProgram> translate(const ElementProgram& program, const JobContext& context) {
  auto translated = std::make_shared<LaneProgram>();
  Translator(program, context, *translated).run();
  // Assembling takes some microseconds, which a single op earns back only by its prefetching.
  if (program.size >= (translated->code.size() > 3 ? kMostTilePositions : kBeyondTheCache))
    translated->assembled =
        assemble(translated->code, roles_of(*translated, program.size), context.simd().name);
  return translated;
}

}  // namespace stoker::cpu
