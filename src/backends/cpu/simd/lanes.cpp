// The lane machine's interpreter.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/lanes.cpp"
#include <hwy/foreach_target.h>

#include <bit>
#include <cstring>

#include "backends/cpu/offset_iterator.h"
#include "backends/cpu/simd/vectors-inl.h"
#include "runtime/host_reader.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using Full = hn::ScalableTag<float>;

/// Booleans are lanes of int32 0 or 1.
template <class D>
HWY_INLINE hn::Vec<D> as_bool(D d, hn::Mask<D> mask) {
  return hn::IfThenElseZero(mask, hn::BitCast(d, hn::Set(hn::RebindToSigned<D>(), 1)));
}

template <class D>
HWY_INLINE hn::Mask<D> is_false(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> di;
  return hn::RebindMask(d, hn::Eq(hn::BitCast(di, x), hn::Zero(di)));
}

/// The subtraction flushes denormals and quiets NaN, as the processor's own instruction does.
template <class D>
HWY_INLINE hn::Vec<D> round_to_bfloat16(D d, hn::Vec<D> x) {
  const hn::RebindToUnsigned<D> du;
  float zero = 0;
  asm("" : "+m"(zero));
  const auto bits = hn::BitCast(du, hn::Sub(x, hn::Set(d, zero)));
  const auto half = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1)), hn::Set(du, 0x7FFF));
  const auto rounded = hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(x)), bits, hn::Add(bits, half));
  return hn::BitCast(d, hn::And(rounded, hn::Set(du, 0xFFFF0000U)));
}

/// NaN wins from either side, as in NumPy.
template <class M, class V>
HWY_INLINE V keep_if(M wins, V x, V y) {
  return hn::IfThenElse(hn::Or(wins, hn::IsNaN(x)), x, y);
}

/// Slots have a vector of slack, so each run is written in whole vectors.
HWY_INLINE void read_run(const float* from, std::int64_t stride, std::int64_t count, float* out) {
  const Full d;
  if (stride == 0) {
    const auto value = hn::Set(d, *from);
    for (std::int64_t i = 0; i < count; i += kLanesOf<Full>) hn::StoreU(value, d, out + i);
  } else if (stride == 1) {
    for (std::int64_t i = 0; i < count; i += kLanesOf<Full>)
      hn::StoreU(load_first(d, from + i, count - i), d, out + i);
  } else {
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) std::memcpy(out + i, from + i * stride, sizeof(float));
  }
}

/// From bfloat16.
HWY_INLINE void read_run(const std::uint16_t* from, std::int64_t stride, std::int64_t count, float* out) {
  const auto widen = [=](std::int64_t i, std::int64_t step) {
    out[i] = std::bit_cast<float>(std::uint32_t{from[i * step]} << 16);
  };
  for (std::int64_t i = 0; i < count && stride == 1; ++i) widen(i, 1);
  for (std::int64_t i = 0; i < count && stride != 1; ++i) widen(i, stride);
}

template <class T>
HWY_NOINLINE void read_rows(const LaneInstruction& op, const std::byte* base, std::int64_t first,
                            std::int64_t count, float* out) {
  const std::int64_t columns = op.columns;
  const std::int64_t stride = op.stride;
  const auto read = [&](const auto& next_offset) HWY_ATTR {
    std::int64_t column = first % columns;
    for (const float* end = out + count; out < end; column = 0) {
      const std::int64_t run = std::min<std::int64_t>(columns - column, end - out);
      read_run(reinterpret_cast<const T*>(base) + next_offset() + column * stride, stride, run, out);
      out += run;
    }
  };
  if (op.rows->shape.size() == 1) {
    std::int64_t row = first / columns;
    read([&, step = op.rows->strides[0]] { return row++ * step; });
  } else {
    OffsetIterator rows(*op.rows, first / columns);
    read([&] { return rows.next(); });
  }
}

template <class T>
void count_up(std::byte* out, std::int64_t first, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i)
    reinterpret_cast<T*>(out)[i] = static_cast<T>(first) + static_cast<T>(i);
}

HWY_NOINLINE void run_on_slots(const LaneInstruction& op, std::byte* const* pointers, std::int64_t first,
                               std::int64_t count) {
  std::byte* out = pointers[op.out];
  switch (op.op) {
    case LaneOp::Call: return op.call(out, pointers[op.a], pointers[op.b], pointers[op.c], count);
    case LaneOp::Convert: return op.convert(out, pointers[op.a], op.stride, count);
    case LaneOp::Read: return op.reader->read(pointers[op.a], first, count, out);
    case LaneOp::ReadRows:
      return read_rows<float>(op, pointers[op.a], first, count, reinterpret_cast<float*>(out));
    case LaneOp::ReadBfloat16Rows:
      return read_rows<std::uint16_t>(op, pointers[op.a], first, count, reinterpret_cast<float*>(out));
    default:
      return op.stride == 4 ? count_up<std::uint32_t>(out, first, count)
                            : count_up<std::int64_t>(out, first, count);
  }
}

HWY_INLINE void move_streams(const LaneMachine& machine, std::int64_t position) {
  for (int i = 0; i < machine.stream_count; ++i) {
    const auto [origin, step, period] = machine.streams[i];
    machine.pointers[i] =
        reinterpret_cast<std::byte*>(origin + (period == 0 ? position : position % period) * step);
  }
}

/// Returns where it stopped.
std::int64_t run_assembled(const LaneMachine& machine, std::int64_t position, std::int64_t end) {
  while (end - position >= kLoopPositions) {
    const std::int64_t count =
        std::min(kMostTilePositions, (end - position) / kLoopPositions * kLoopPositions);
    move_streams(machine, position);
    for (const LaneInstruction& op : machine.assembled) {
      op.op == LaneOp::Loop ? op.loop(machine.pointers, count * 4, machine.bytes_ahead)
                            : run_on_slots(op, machine.pointers, position, count);
    }
    position += count;
  }
  return position;
}

#define STOKER_EACH_VECTOR(value)                    \
  STOKER_UNROLL for (int i = 0; i < kVectors; ++i) { \
    [[maybe_unused]] const V x = accumulator[i];     \
    accumulator[i] = value;                          \
  }

#define STOKER_OPERAND_CASES(Name, value)              \
  case LaneOp::Name: {                                 \
    const float* a = operand(op->a);                   \
    STOKER_UNROLL for (int i = 0; i < kVectors; ++i) { \
      [[maybe_unused]] const V x = accumulator[i];     \
      const V y = hn::LoadU(d, a + i * kLanes);        \
      accumulator[i] = value;                          \
    }                                                  \
    break;                                             \
  }                                                    \
  case LaneOp::Name##Uniform: {                        \
    const V y = hn::Set(d, *operand(op->a));           \
    STOKER_EACH_VECTOR(value)                          \
    break;                                             \
  }

/// Runs as many whole tiles of `kVectors` vectors as fit before `end`, and returns where it stopped.
template <class D, int kVectors>
HWY_NOINLINE std::int64_t run_tiles(const LaneMachine& machine, std::int64_t position, std::int64_t end) {
  using V = hn::Vec<D>;
  constexpr std::int64_t kLanes = kLanesOf<D>;
  constexpr std::int64_t kTile = kLanes * kVectors;
  static_assert(kTile <= kMostTilePositions);
  const D d;
  std::byte** const pointers = machine.pointers;
  const LaneInstruction* const code_end = machine.code_end;
  const auto operand = [pointers](int index) { return reinterpret_cast<float*>(pointers[index]); };

  V accumulator[kVectors];
  STOKER_UNROLL for (V& v : accumulator) v = hn::Zero(d);
  for (; position + kTile <= end; position += kTile) {
    move_streams(machine, position);
    for (const LaneInstruction* op = machine.code; op != code_end; ++op) {
      switch (op->op) {
        STOKER_LANE_OPERAND_OPS(STOKER_OPERAND_CASES)
        case LaneOp::Negative: STOKER_EACH_VECTOR(hn::Neg(x)) break;
        case LaneOp::Abs: STOKER_EACH_VECTOR(hn::Abs(x)) break;
        case LaneOp::Square: STOKER_EACH_VECTOR(hn::Mul(x, x)) break;
        case LaneOp::Sqrt: STOKER_EACH_VECTOR(hn::Sqrt(x)) break;
        case LaneOp::Relu: STOKER_EACH_VECTOR(hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x)) break;
        case LaneOp::IntToFloat:
          STOKER_EACH_VECTOR(hn::ConvertTo(d, hn::BitCast(hn::RebindToSigned<D>(), x)))
          break;
        case LaneOp::RoundToBfloat16: STOKER_EACH_VECTOR(round_to_bfloat16(d, x)) break;
        case LaneOp::Select: {
          const float* a = operand(op->a);
          const float* b = operand(op->b);
          const bool one_a = op->a_is_uniform;
          const bool one_b = op->b_is_uniform;
          STOKER_EACH_VECTOR(hn::IfThenElse(is_false(d, x),
                                            one_b ? hn::Set(d, *b) : hn::LoadU(d, b + i * kLanes),
                                            one_a ? hn::Set(d, *a) : hn::LoadU(d, a + i * kLanes)))
          break;
        }
        case LaneOp::Store: {
          float* out = operand(op->out);
          STOKER_UNROLL for (int i = 0; i < kVectors; ++i) hn::StoreU(accumulator[i], d, out + i * kLanes);
          break;
        }
        default:
          run_on_slots(*op, pointers, position, kTile);
          STOKER_EACH_VECTOR(hn::Zero(d))  // so that the compiler does not save it around the call
      }
    }
  }
  return position;
}

#undef STOKER_OPERAND_CASES
#undef STOKER_EACH_VECTOR

/// Ever narrower tiles finish the tail, so no access is masked and none leaves its array.
void run(const LaneMachine& machine, std::int64_t first, std::int64_t count) {
  constexpr int kWidest = HWY_TARGET == HWY_AVX3 ? 16 : 8;  // half the registers
  constexpr std::int64_t kLanes = kLanesOf<Full>;
  const std::int64_t end = first + count;
  if (!machine.assembled.empty()) first = run_assembled(machine, first, end);
  if (end - first >= kWidest * kLanes) first = run_tiles<Full, kWidest>(machine, first, end);
  if (end - first >= 4 * kLanes) first = run_tiles<Full, 4>(machine, first, end);
  if (end - first >= 2 * kLanes) first = run_tiles<Full, 2>(machine, first, end);
  if (end - first >= 8) first = run_tiles<hn::CappedTag<float, 8>, 1>(machine, first, end);
  if (end - first >= 1) run_tiles<hn::CappedTag<float, 1>, 1>(machine, first, end);
}

}  // namespace

constexpr LaneKernels kLaneKernels{run};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::LaneKernels* stoker::cpu::lane_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kLaneKernels);
}
#endif
