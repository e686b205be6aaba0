// Conversions of 16-bit floats and booleans, and the integer operations that masks and indices need.
// They are plain loops without branches, which the compiler vectorises for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/words.cpp"
#include <hwy/foreach_target.h>

#include <bit>
#include <cstring>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

using std::int32_t;
using std::uint32_t;

constexpr uint32_t kInfinity = 0x7F800000U;

HWY_INLINE uint32_t choose(bool condition, uint32_t a, uint32_t b) {
  return b ^ ((a ^ b) & -static_cast<uint32_t>(condition));
}

// These give the same bits as SmallFloat in graph/elements.cpp, apart from the payload of a NaN.

HWY_INLINE uint32_t from_bfloat16(uint32_t bits) { return bits << 16; }

HWY_INLINE uint32_t to_bfloat16(uint32_t bits) {
  return choose((bits & 0x7FFFFFFFU) > kInfinity, bits | 0x7FFF0000U, bits + 0x7FFFU + (bits >> 16 & 1)) >>
         16;
}

HWY_INLINE uint32_t from_float16(uint32_t bits) {
  const uint32_t size = bits & 0x7FFFU;
  const auto tiny = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(size)) * 0x1p-24F);
  const uint32_t normal = (size << 13) + choose(size >= 0x7C00U, 224U << 23, 112U << 23);
  return choose(size < 0x400U, tiny, normal) | (bits >> 15 << 31);
}

HWY_INLINE uint32_t to_float16(uint32_t bits) {
  const uint32_t size = bits & 0x7FFFFFFFU;
  // Adding a half rounds to the unit of float16's denormals.
  const uint32_t tiny = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - (126U << 23);
  const uint32_t normal = (size - (112U << 23) + 0xFFFU + (size >> 13 & 1)) >> 13;
  const uint32_t finite = choose(size < 113U << 23, tiny, choose(normal < 0x7C00U, normal, 0x7C00U));
  return choose(size > kInfinity, 0x7FFFU, finite) | (bits >> 31 << 15);
}

HWY_INLINE uint32_t to_bool(uint32_t word) { return static_cast<uint32_t>(word != 0); }

/// It saturates, and NaN gives 0.
HWY_INLINE uint32_t to_int32(uint32_t bits) {
  const uint32_t size = bits & 0x7FFFFFFFU;
  const bool fits = size < 0x4F000000U;
  const auto whole = static_cast<uint32_t>(static_cast<int32_t>(std::bit_cast<float>(choose(fits, bits, 0))));
  return choose(fits || size > kInfinity, whole, 0x7FFFFFFFU + (bits >> 31));
}

HWY_INLINE uint32_t from_int8(uint32_t byte) { return (byte ^ 0x80U) - 0x80U; }

HWY_INLINE uint32_t to_int8(uint32_t bits) {
  const auto whole = static_cast<int32_t>(to_int32(bits));
  return static_cast<uint32_t>(whole < -128 ? -128 : whole > 127 ? 127 : whole);
}

/// The elements are adjacent, and the two arrays are apart.
template <class From, class To, uint32_t (*kConvert)(uint32_t)>
void convert(void* __restrict to, const void* __restrict from, std::int64_t /*byte_stride*/,
             std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    From element = 0;
    std::memcpy(&element, static_cast<const From*>(from) + i, sizeof(From));
    const auto converted = static_cast<To>(kConvert(element));
    std::memcpy(static_cast<To*>(to) + i, &converted, sizeof(To));
  }
}

Converter find_converter(DType from, DType to) {
  const auto is = [&](DType a, DType b) { return from == a && to == b; };
  if (is(DType::BFloat16, DType::Float32)) return convert<std::uint16_t, uint32_t, from_bfloat16>;
  if (is(DType::Float32, DType::BFloat16)) return convert<uint32_t, std::uint16_t, to_bfloat16>;
  if (is(DType::Float16, DType::Float32)) return convert<std::uint16_t, uint32_t, from_float16>;
  if (is(DType::Float32, DType::Float16)) return convert<uint32_t, std::uint16_t, to_float16>;
  if (is(DType::Float32, DType::Int32)) return convert<uint32_t, uint32_t, to_int32>;
  if (is(DType::Int8, DType::Int32)) return convert<std::uint8_t, uint32_t, from_int8>;
  if (is(DType::Float32, DType::Int8)) return convert<uint32_t, std::uint8_t, to_int8>;
  if (is(DType::Bool, DType::Int32)) return convert<std::uint8_t, uint32_t, to_bool>;
  if (is(DType::Int32, DType::Bool)) return convert<uint32_t, std::uint8_t, to_bool>;
  return nullptr;
}

HWY_INLINE bool is_below(uint32_t a, uint32_t b) { return static_cast<int32_t>(a) < static_cast<int32_t>(b); }

/// With the sign of `b`, and 0 for a `b` of 0. Doubles divide these exactly, and as vectors.
HWY_INLINE uint32_t signed_remainder(uint32_t a, uint32_t b) {
  const uint32_t divisor = choose(b + 1 < 2, 1, b);
  const double quotient = static_cast<double>(static_cast<int32_t>(a)) / static_cast<int32_t>(divisor);
  const uint32_t rest = a - static_cast<uint32_t>(static_cast<int32_t>(quotient)) * divisor;
  return rest + choose(to_bool(rest) + ((rest ^ divisor) >> 31) == 2, divisor, 0);
}

template <ir::Op kOp>
void combine_words(void* out, const void* left, const void* right, const void* /*c*/, std::int64_t count) {
// `out` may be an operand, but is never offset from one.
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (std::int64_t i = 0; i < count; ++i) {
    const uint32_t a = static_cast<const uint32_t*>(left)[i];
    const uint32_t b = static_cast<const uint32_t*>(right)[i];
    uint32_t result = 0;
    if constexpr (kOp == ir::Op::Add) result = a + b;
    if constexpr (kOp == ir::Op::Subtract) result = a - b;
    if constexpr (kOp == ir::Op::Multiply) result = a * b;
    if constexpr (kOp == ir::Op::Less) result = static_cast<uint32_t>(is_below(a, b));
    if constexpr (kOp == ir::Op::Minimum) result = choose(is_below(a, b), a, b);
    if constexpr (kOp == ir::Op::Maximum) result = choose(is_below(a, b), b, a);
    if constexpr (kOp == ir::Op::Mod) result = signed_remainder(a, b);
    if constexpr (kOp == ir::Op::Equal) result = static_cast<uint32_t>(a == b);
    if constexpr (kOp == ir::Op::BitwiseAnd) result = a & b;
    if constexpr (kOp == ir::Op::RightShift) result = choose(b < 32, a >> (b & 31), 0);
    static_cast<uint32_t*>(out)[i] = result;
  }
}

TileFunction find_function(ir::Op op, DType dtype) {
  if (dtype != DType::Int32 && dtype != DType::UInt32) return nullptr;
  const auto if_signed = [&](TileFunction function) { return dtype == DType::Int32 ? function : nullptr; };
  switch (op) {
    case ir::Op::Add: return combine_words<ir::Op::Add>;
    case ir::Op::Subtract: return combine_words<ir::Op::Subtract>;
    case ir::Op::Multiply: return combine_words<ir::Op::Multiply>;
    case ir::Op::Less: return if_signed(combine_words<ir::Op::Less>);
    case ir::Op::Minimum: return if_signed(combine_words<ir::Op::Minimum>);
    case ir::Op::Maximum: return if_signed(combine_words<ir::Op::Maximum>);
    case ir::Op::Mod: return if_signed(combine_words<ir::Op::Mod>);
    case ir::Op::Equal: return combine_words<ir::Op::Equal>;
    case ir::Op::BitwiseAnd: return combine_words<ir::Op::BitwiseAnd>;
    case ir::Op::RightShift: return dtype == DType::UInt32 ? combine_words<ir::Op::RightShift> : nullptr;
    default: return nullptr;
  }
}

constexpr WordKernels kWordKernels{find_converter, find_function};

}  // namespace
}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::WordKernels* stoker::cpu::word_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kWordKernels);
}
#endif
