// Detects the processor here, so that Highway is needed as headers only and no library ships with it.
#include "backends/cpu/simd/kernels.h"

#include <vector>

namespace stoker::cpu {
namespace {

const NarrowGemmKernels& no_narrow_kernels() {
  static constexpr NarrowGemmKernels kNone;
  return kNone;
}

}  // namespace

std::span<const SimdKernels> available_simd_kernels() {
  static const auto* const available = [] {
    auto* list = new std::vector<SimdKernels>;
    const auto add = [&](std::string_view name, SimdTarget target,
                         const NarrowGemmKernels& (*narrow)() = no_narrow_kernels) {
      if (gemm_kernels(target) == nullptr) return;
      list->push_back({name, gemm_kernels(target), lane_kernels(target), math_kernels(target),
                       row_kernels(target), fold_kernels(target), sparse_kernels(target),
                       word_kernels(target), recurrence_kernels(target), winograd_kernels(target), narrow});
    };
#ifdef __x86_64__
    const bool has_avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
    const bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw");
    if (has_avx2 && has_avx512 && has_amx()) add("avx512_amx", SimdTarget::Avx512, narrow_tile_kernels);
    if (has_avx2 && has_avx512) add("avx512", SimdTarget::Avx512, narrow_vector_kernels);
    if (has_avx2) add("avx2", SimdTarget::Avx2);
#endif
#ifdef __aarch64__
    add("neon", SimdTarget::Baseline);
#else
    add("portable", SimdTarget::Baseline);
#endif
    return list;
  }();
  return *available;
}

}  // namespace stoker::cpu
