// What CUDA C++ has built in, for g++. Put before each kernel source, so it includes little.
#pragma once

// NOLINTBEGIN
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __syncthreads() stand_in_barrier()

struct Index {
  unsigned x;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

static Index threadIdx, blockIdx;
static const Index blockDim{256};
static void (*meet)();

static void stand_in_barrier() {
  const Index own = threadIdx;
  meet();
  threadIdx = own;
}

static inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

static inline float round_operand(float x) {
  return x != x ? x : __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1FFFU);
}

// mma.m16n8k8, with the places that the PTX manual gives each lane's elements. Every warp of the block calls
// it.
static void warp_mma(float* c, const float* a, const float* b) {
  static float all_left[8][16][8], all_right[8][8][8];
  const unsigned group = threadIdx.x % 32 >> 2, member = threadIdx.x % 4;
  auto& left = all_left[threadIdx.x / 32];
  auto& right = all_right[threadIdx.x / 32];
  const auto cut = [](float x) { return __uint_as_float(__float_as_uint(x) & ~0x1FFFU); };
  for (int i = 0; i < 4; ++i)
    left[i == 0 || i == 2 ? group : group + 8][i < 2 ? member : member + 4] = cut(a[i]);
  for (int i = 0; i < 2; ++i) right[i == 0 ? member : member + 4][group] = cut(b[i]);
  stand_in_barrier();
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; ++k) c[i] += left[i < 2 ? group : group + 8][k] * right[k][member * 2 + (i & 1)];
  }
  stand_in_barrier();
}

// shfl.bfly, likewise.
static float warp_exchange(float x, int lanes) {
  static float all[256];
  all[threadIdx.x] = x;
  stand_in_barrier();
  x = all[threadIdx.x ^ lanes];
  stand_in_barrier();
  return x;
}

#define MATH(name)                                 \
  template <class... T>                            \
  static inline float name(float x, T... more) {   \
    return __builtin_##name##f(x, more...);        \
  }                                                \
  template <class... T>                            \
  static inline double name(double x, T... more) { \
    return __builtin_##name(x, more...);           \
  }
// clang-format off
MATH(fabs) MATH(floor) MATH(ceil) MATH(trunc) MATH(rint) MATH(sqrt) MATH(exp) MATH(expm1) MATH(log) MATH(log1p)
MATH(sin) MATH(cos) MATH(tan) MATH(asin) MATH(acos) MATH(atan) MATH(sinh) MATH(cosh) MATH(tanh) MATH(asinh)
MATH(acosh) MATH(atanh) MATH(erf) MATH(erfc) MATH(pow) MATH(fmod) MATH(atan2) MATH(fma)
MATH(cbrt) MATH(hypot) MATH(fmax)
    // clang-format on

    extern "C" void stand_in_enter(unsigned block, unsigned thread, void (*barrier)()) {
  blockIdx.x = block;
  threadIdx.x = thread;
  meet = barrier;
}
// NOLINTEND
