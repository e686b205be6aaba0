// Helpers for the SIMD kernels. Highway includes this once per target, hence the toggled guard.
#if defined(STOKER_SIMD_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STOKER_SIMD_VECTORS_INL_H
#undef STOKER_SIMD_VECTORS_INL_H
#else
#define STOKER_SIMD_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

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

template <class D>
constexpr std::int64_t kLanesOf = static_cast<std::int64_t>(hn::MaxLanes(D()));

/// Loads the first `count` lanes, touching no memory beyond them. The others are zero.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, std::int64_t count) {
  if (count >= kLanesOf<D>) return hn::LoadU(d, from);
#if HWY_MEM_OPS_MIGHT_FAULT
  hn::TFromD<D> lanes[kLanesOf<D>] = {};
  std::copy_n(from, count, lanes);
  return hn::LoadU(d, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#endif
}

template <class D>
HWY_INLINE void store_first(hn::Vec<D> v, D d, hn::TFromD<D>* to, std::int64_t count) {
  if (count >= kLanesOf<D>) {
    hn::StoreU(v, d, to);
    return;
  }
#if HWY_MEM_OPS_MIGHT_FAULT
  hn::TFromD<D> lanes[kLanesOf<D>];
  hn::StoreU(v, d, lanes);
  std::copy_n(lanes, count, to);
#else
  hn::BlendedStore(v, hn::FirstN(d, count), d, to);
#endif
}

}  // namespace stoker::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
