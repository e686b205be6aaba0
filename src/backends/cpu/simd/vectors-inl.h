// Helpers for the SIMD kernels. Highway includes this once per target, hence the toggled guard.
#if defined(STOKER_SIMD_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_SIMD_VECTORS_INL_H
#undef STOKER_SIMD_VECTORS_INL_H
#else
#define STOKER_SIMD_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <type_traits>

#include "backends/cpu/simd/kernels.h"

/// The address of the per-target object `name`, for a SimdTarget.
#undef STOKER_FOR_TARGET
#define STOKER_FOR_TARGET(target, name)                                                                      \
  ((target) == SimdTarget::Avx512 ? static_cast<decltype(&HWY_STATIC_DISPATCH(name))>(HWY_CHOOSE_AVX3(name)) \
   : (target) == SimdTarget::Avx2 ? static_cast<decltype(&HWY_STATIC_DISPATCH(name))>(HWY_CHOOSE_AVX2(name)) \
                                  : &HWY_STATIC_DISPATCH(name))

/// Keeps an array of vectors in registers.
#undef STOKER_UNROLL
#define STOKER_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace stoker::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class Tag>
constexpr std::int64_t kLanesOf = static_cast<std::int64_t>(hn::MaxLanes(Tag()));

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr std::int64_t kLanes = kLanesOf<D>;

/// Loads the first `count` lanes, touching no memory beyond them. The others are zero.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_first(Tag tag, const hn::TFromD<Tag>* from, std::int64_t count) {
  if (count >= kLanesOf<Tag>) return hn::LoadU(tag, from);
  // Highway doubts that AVX2's masked loads never fault. Compilers rely on it when they vectorise.
  if constexpr (!HWY_MEM_OPS_MIGHT_FAULT || (HWY_TARGET == HWY_AVX2 && sizeof(*from) >= 4)) {
    return hn::MaskedLoad(hn::FirstN(tag, count), tag, from);
  } else {
    hn::TFromD<Tag> lanes[kLanesOf<Tag>] = {};
    std::copy_n(from, count, lanes);
    return hn::LoadU(tag, lanes);
  }
}

/// A half, a quarter and so on. AVX2's masked stores are slow on AMD, and a copy would spill every register.
template <class Tag>
HWY_INLINE void store_by_halves([[maybe_unused]] hn::Vec<Tag> v, Tag /*tag*/,
                                [[maybe_unused]] hn::TFromD<Tag>* to, [[maybe_unused]] std::int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr std::int64_t kHalf = kLanesOf<Tag> / 2; kHalf > 0) {
    const hn::Half<Tag> half;
    auto rest = hn::LowerHalf(half, v);
    if ((count & kHalf) != 0) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, v);
    }
    store_by_halves(rest, half, to + (count & kHalf), count);
  }
#endif
}

template <class Tag>
HWY_INLINE void store_first(hn::Vec<Tag> v, Tag tag, hn::TFromD<Tag>* to, std::int64_t count) {
  if (count >= kLanesOf<Tag>) return hn::StoreU(v, tag, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  store_by_halves(v, tag, to, count);
#else
  hn::BlendedStore(v, hn::FirstN(tag, count), tag, to);
#endif
}

/// Calls `visit(first, count)` for each vector of a row of floats. Whole vectors are spared the tail's
/// checks.
HWY_INLINE void for_each_vector(std::int64_t length, const auto& visit) {
  std::int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) visit(i, std::integral_constant<std::int64_t, kLanes>());
  if (i < length) visit(i, length - i);
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
