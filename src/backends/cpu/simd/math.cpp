// Transcendental functions and random bits over arrays.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/math.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "backends/cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {
namespace {

/// Highway reduces the argument exactly only this far. Libm takes the rare lanes beyond.
HWY_INLINE V periodic(V x, V within_range, float (*exact)(float)) {
  constexpr float kRange = 100;
  if (hn::AllTrue(d, hn::Le(hn::Abs(x), all(kRange)))) return within_range;
  float arguments[kLanes];
  float results[kLanes];
  hn::StoreU(x, d, arguments);
  hn::StoreU(within_range, d, results);
  for (std::int64_t i = 0; i < kLanes; ++i) {
    if (!(std::fabs(arguments[i]) <= kRange)) results[i] = exact(arguments[i]);
  }
  return hn::LoadU(d, results);
}

HWY_INLINE V sin(V x) { return periodic(x, hn::Sin(d, clamp(x, 100)), ::sinf); }
HWY_INLINE V cos(V x) { return periodic(x, hn::Cos(d, clamp(x, 100)), ::cosf); }
HWY_INLINE V floor(V x) { return hn::Floor(x); }
HWY_INLINE V rint(V x) { return hn::Round(x); }

template <V (*kFunction)(V)>
void map(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    store_first(kFunction(load_first(d, static_cast<const float*>(a) + i, count - i)), d,
                static_cast<float*>(out) + i, count - i);
  }
}

/// The exponents that losses, activations and optimizers use take a few operations. Libm takes the other
/// lanes.
void power(void* out, const void* bases, const void* exponents, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const V x = load_first(d, static_cast<const float*>(bases) + i, count - i);
    const V y = load_first(d, static_cast<const float*>(exponents) + i, count - i);
    V result = x;
    auto is_done = hn::Eq(y, all(1));
    const auto when = [&](auto applies, const auto& value) HWY_ATTR {
      if (hn::AllFalse(d, applies)) return;
      result = hn::IfThenElse(applies, value(), result);
      is_done = hn::Or(is_done, applies);
    };
    when(hn::Eq(y, all(2)), [&]() HWY_ATTR { return hn::Mul(x, x); });
    when(hn::Eq(y, all(3)), [&]() HWY_ATTR { return hn::Mul(hn::Mul(x, x), x); });
    when(hn::Eq(y, all(-1)), [&]() HWY_ATTR { return hn::Div(all(1), x); });
    const auto has_root = hn::Ge(x, hn::Zero(d));
    when(hn::And(has_root, hn::Eq(y, all(0.5F))), [&]() HWY_ATTR { return hn::Sqrt(hn::Abs(x)); });
    when(hn::And(has_root, hn::Eq(y, all(-0.5F))),
         [&]() HWY_ATTR { return hn::Div(all(1), hn::Sqrt(hn::Abs(x))); });
    if (!hn::AllTrue(d, is_done)) {
      float lanes[4][kLanes];
      hn::StoreU(x, d, lanes[0]);
      hn::StoreU(y, d, lanes[1]);
      hn::StoreU(result, d, lanes[2]);
      hn::StoreU(hn::IfThenElseZero(is_done, all(1)), d, lanes[3]);
      for (std::int64_t j = 0; j < std::min(kLanes, count - i); ++j) {
        if (lanes[3][j] == 0) lanes[2][j] = std::pow(lanes[0][j], lanes[1][j]);
      }
      result = hn::LoadU(d, lanes[2]);
    }
    store_first(result, d, static_cast<float*>(out) + i, count - i);
  }
}

using Words = hn::ScalableTag<std::uint32_t>;
using W = hn::Vec<Words>;

template <int... kRotations>
HWY_INLINE void mix(W& x0, W& x1) {
  ((x0 = hn::Add(x0, x1), x1 = hn::Xor(x0, hn::RotateRight<32 - kRotations>(x1))), ...);
}

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011) of the block (counter, 0), its halves xored.
void threefry(void* out, const void* key0, const void* key1, const void* counter, std::int64_t count) {
  const Words w;
  for (std::int64_t i = 0; i < count; i += kLanesOf<Words>) {
    const W k0 = load_first(w, static_cast<const std::uint32_t*>(key0) + i, count - i);
    const W k1 = load_first(w, static_cast<const std::uint32_t*>(key1) + i, count - i);
    const W keys[3] = {k0, k1, hn::Xor(hn::Xor(k0, k1), hn::Set(w, 0x1BD11BDAU))};
    W x0 = hn::Add(load_first(w, static_cast<const std::uint32_t*>(counter) + i, count - i), k0);
    W x1 = k1;
    STOKER_UNROLL for (std::uint32_t injection = 1; injection <= 5; ++injection) {
      if (injection % 2 == 1) {
        mix<13, 15, 26, 6>(x0, x1);
      } else {
        mix<17, 29, 16, 24>(x0, x1);
      }
      x0 = hn::Add(x0, keys[injection % 3]);
      x1 = hn::Add(x1, hn::Add(keys[(injection + 1) % 3], hn::Set(w, injection)));
    }
    store_first(hn::Xor(x0, x1), w, static_cast<std::uint32_t*>(out) + i, count - i);
  }
}

/// A Weyl sequence, through two rounds of xorshift and multiply with constants that Wellons' search found.
HWY_INLINE V uniform_of(W key0, W key1, W counter) {
  const Words w;
  W x = hn::Add(hn::Mul(counter, hn::Set(w, 0x9E3779B1U)), key0);
  x = hn::Xor(hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(w, 0x21F0AAADU)), key1);
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(w, 0x735A2D97U));
  return hn::Mul(hn::ConvertTo(d, hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<8>(x))), all(0x1p-24F));
}

void uniform(void* out, const void* key0, const void* key1, const void* counter, std::int64_t count) {
  for_each_vector(count, [&](auto i, auto lanes) HWY_ATTR {
    const auto word = [&](const void* from) HWY_ATTR {
      return load_first(Words(), static_cast<const std::uint32_t*>(from) + i, lanes);
    };
    store_first(uniform_of(word(key0), word(key1), word(counter)), d, static_cast<float*>(out) + i, lanes);
  });
}

void drop(std::array<std::uint32_t, 3> seeds, double keep, std::int64_t count, float* x, float* also) {
  const Words w;
  const V scale = all(static_cast<float>(1 / keep));
  W counter = hn::Iota(w, seeds[2]);
  const std::array<float*, 2> rows{x, also};
  for_each_vector(count, [&](auto i, auto lanes) HWY_ATTR {
    const auto is_kept = hn::Lt(uniform_of(hn::Set(w, seeds[0]), hn::Set(w, seeds[1]), counter),
                                all(static_cast<float>(keep)));
    counter = hn::Add(counter, hn::Set(w, kLanes));
    for (float* row : rows) {
      if (row != nullptr)
        store_first(hn::IfThenElseZero(is_kept, hn::Mul(load_first(d, row + i, lanes), scale)), d, row + i,
                    lanes);
    }
  });
}

TileFunction find(ir::Op op) {
  switch (op) {
    case ir::Op::Exp: return map<exp>;
    case ir::Op::Expm1: return map<expm1>;
    case ir::Op::Log: return map<log>;
    case ir::Op::Log1p: return map<log1p>;
    case ir::Op::Tanh: return map<tanh>;
    case ir::Op::Sigmoid: return map<sigmoid>;
    case ir::Op::Softplus: return map<softplus>;
    case ir::Op::Erf: return map<erf>;
    case ir::Op::Sin: return map<sin>;
    case ir::Op::Cos: return map<cos>;
    case ir::Op::Floor: return map<floor>;
    case ir::Op::Rint: return map<rint>;
    case ir::Op::Power: return power;
    case ir::Op::Threefry: return threefry;
    case ir::Op::Uniform: return uniform;
    default: return nullptr;
  }
}

}  // namespace

constexpr MathKernels kMathKernels{find, drop};

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const stoker::cpu::MathKernels* stoker::cpu::math_kernels(SimdTarget target) {
  return STOKER_FOR_TARGET(target, kMathKernels);
}
#endif
