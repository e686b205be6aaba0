// The instruction set of the lane machine, which runs element programs.
//
// The machine works on a tile of positions at a time, with one accumulator that is several SIMD
// registers wide. A chain of float32 arithmetic thus stays in registers and pays one dispatch per
// tile and op. Everything else is a call on tile-sized slots in L1. On x86, the chains of a large program are
// also assembled: see lane_assembler.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "graph/convert.h"

namespace stoker::compiler {
struct StridedAxes;
}

namespace stoker::runtime {
class HostReader;
}

namespace stoker::cpu {

/// The most positions in a tile, on any target.
inline constexpr std::int64_t kMostTilePositions = 256;

/// Applies an operation to `count` dense elements of up to three operands. `out` may be one of them.
using TileFunction = void (*)(void* out, const void* a, const void* b, const void* c, std::int64_t count);

/// Assembled instructions, on a multiple of kLoopPositions. It prefetches `ahead` bytes on in each stream.
using LaneLoop = void (*)(std::byte* const* pointers, std::int64_t bytes, std::int64_t ahead);
inline constexpr std::int64_t kLoopPositions = 64;

// (name, the new accumulator from the old one `x` and the operand `y`)
#define STOKER_LANE_OPERAND_OPS(X)               \
  X(Load, y)                                     \
  X(Add, hn::Add(x, y))                          \
  X(Subtract, hn::Sub(x, y))                     \
  X(SubtractFrom, hn::Sub(y, x))                 \
  X(Multiply, hn::Mul(x, y))                     \
  X(Divide, hn::Div(x, y))                       \
  X(DivideInto, hn::Div(y, x))                   \
  X(Maximum, keep_if(hn::Gt(x, y), x, y))        \
  X(Minimum, keep_if(hn::Lt(x, y), x, y))        \
  X(Equal, as_bool(d, hn::Eq(x, y)))             \
  X(NotEqual, as_bool(d, hn::Not(hn::Eq(x, y)))) \
  X(Less, as_bool(d, hn::Lt(x, y)))              \
  X(LessEqual, as_bool(d, hn::Le(x, y)))         \
  X(Greater, as_bool(d, hn::Gt(x, y)))           \
  X(GreaterEqual, as_bool(d, hn::Ge(x, y)))

enum class LaneOp : std::uint8_t {
// Each reads operand `a`: a value per position, or in its Uniform variant, one value for all.
#define STOKER_LANE_OP(Name, value) Name, Name##Uniform,
  STOKER_LANE_OPERAND_OPS(STOKER_LANE_OP)
#undef STOKER_LANE_OP
      Negative,
  Abs,
  Square,
  Sqrt,
  Relu,
  IntToFloat,
  RoundToBfloat16,
  Select,  // accumulator ? a : b
  Store,   // to `out`

  // These write `out` and destroy the accumulator.
  Call,
  Convert,
  Read,      // any layout and dtype
  ReadRows,  // rows of 32-bit elements: a broadcast, a slice or a transpose
  ReadBfloat16Rows,
  Iota,
  Loop,
};

constexpr LaneOp uniform_variant(LaneOp op) { return static_cast<LaneOp>(static_cast<int>(op) + 1); }

/// Operands are indices into the machine's table of pointers.
struct LaneInstruction {
  LaneOp op = LaneOp::Load;
  bool a_is_uniform = false;  // Select
  bool b_is_uniform = false;
  std::uint16_t a = 0, b = 0, c = 0, out = 0;
  std::int64_t stride = 0;   // between elements: bytes for Convert and Iota, and elements for ReadRows
  std::int64_t columns = 0;  // ReadRows
  const compiler::StridedAxes* rows = nullptr;
  TileFunction call = nullptr;
  Converter convert = nullptr;
  const runtime::HostReader* reader = nullptr;
  LaneLoop loop = nullptr;
};

/// A pointer that moves with the tile.
struct LaneStream {
  std::uintptr_t origin;  // where position 0 is, or would be
  std::int64_t step;      // bytes per position
  std::int64_t period;    // if not 0, it goes back to its origin after so many positions
};

struct LaneMachine {
  const LaneInstruction* code;
  const LaneInstruction* code_end;
  std::byte** pointers;  // the streams' come first
  LaneStream* streams;
  int stream_count;
  std::span<const LaneInstruction> assembled;  // the same as `code`, or nothing
  std::int64_t bytes_ahead;
};

}  // namespace stoker::cpu
