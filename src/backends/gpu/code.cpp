#include "backends/gpu/code.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

#include "backends/gpu/helpers.h"
#include "graph/convert.h"
#include "graph/shapes.h"
#include "graph/text.h"
#include "stoker/error.h"

namespace stoker::gpu {
namespace {

// Asked for only two blocks per multiprocessor, the assembler does not spill to fit more.
constexpr std::string_view kCudaPrelude =
    R"(#define KERNEL extern "C" __global__ void __launch_bounds__(256, 2)
#define GREEDY_KERNEL extern "C" __global__ void __launch_bounds__(256, 1)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define BARRIER __syncthreads()
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
typedef long long i64;
typedef unsigned long long u64;
typedef double f64;
)";

constexpr std::string_view kOpenClPrelude = R"(#pragma OPENCL FP_CONTRACT OFF
#define KERNEL __kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define THREAD get_local_id(0)
#define BLOCK get_group_id(0)
typedef long i64;
typedef ulong u64;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
)";

// On each lane's elements of a 16 x 8 and an 8 x 8 matrix of TF32, and of their product.
constexpr std::string_view kTensorCorePrelude = R"cuda(#ifdef __CUDA_ARCH__
FUNCTION f32 round_operand(f32 x) {
u32 rounded;
asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
return as_float(rounded);
}
FUNCTION void warp_mma(f32* c, const f32* a, const f32* b) {
asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
: "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
: "r"(as_uint(a[0])), "r"(as_uint(a[1])), "r"(as_uint(a[2])), "r"(as_uint(a[3])), "r"(as_uint(b[0])), "r"(as_uint(b[1])));
}
FUNCTION f32 warp_exchange(f32 x, int lanes) { return __shfl_xor_sync(0xFFFFFFFFU, x, lanes); }
#endif
)cuda";

constexpr std::string_view kCommonPrelude = R"(typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef float f32;
)";

/// Exponent bits, mantissa bits and whether there is an infinity, as arguments.
std::string_view small_float_format(DType dtype) {
  switch (dtype) {
    case DType::Float8E4M3: return "4, 3, 0";
    case DType::Float8E5M2: return "5, 2, 1";
    case DType::BFloat16: return "8, 7, 1";
    case DType::Float16: return "5, 10, 1";
    default: return {};
  }
}

/// Float to integer, as on the host: saturating, and 0 for NaN.
std::string saturate(DType from, DType to, const std::string& value) {
  const int bits = static_cast<int>(8 * size_of(to)) - (is_unsigned(to) ? 0 : 1);
  const std::uint64_t highest = ~std::uint64_t{0} >> (64 - bits);
  const std::string call =
      is_unsigned(to) ? "(" + compute_type(to) + ")to_unsigned_" : "(" + compute_type(to) + ")to_signed_";
  return text(call, compute_type(from), "(", value, ", ", highest, "UL)");
}

}  // namespace

std::string expand(std::string_view pattern, const std::vector<Substitution>& substitutions) {
  std::string result;
  for (std::size_t at = pattern.find('$'); at != std::string_view::npos; at = pattern.find('$')) {
    std::size_t end = at + 1;
    while (end < pattern.size() &&
           (std::isalpha(static_cast<unsigned char>(pattern[end])) != 0 || pattern[end] == '_'))
      ++end;
    const std::string_view name = pattern.substr(at + 1, end - at - 1);
    const auto found = std::ranges::find(substitutions, name, &Substitution::name);
    if (found == substitutions.end())
      throw Error(text("a kernel template names $", name, ", which has no value"));
    result.append(pattern.substr(0, at)).append(found->value);
    pattern.remove_prefix(end);
  }
  return result.append(pattern);
}

std::string stored_type(DType dtype) {
  if (is_complex(dtype))
    throw NotImplementedError(text(dtype, " arithmetic does not run on GPUs. Do it on the device 'cpu'."));
  const bool is_signed = is_integer(dtype) && !is_unsigned(dtype);
  return text(dtype >= DType::Float32 ? "f" : is_signed ? "i" : "u", 8 * size_of(dtype));
}

std::string compute_type(DType dtype) { return stored_type(compute_dtype(dtype)); }

std::string decode(DType dtype, const std::string& stored) {
  if (dtype == DType::BFloat16) return text("as_float((u32)(", stored, ") << 16)");
  const std::string_view format = small_float_format(dtype);
  return format.empty() ? stored : text("decode_f32(", stored, ", ", format, ")");
}

std::string encode(DType dtype, const std::string& computed) {
  if (dtype == compute_dtype(dtype)) return computed;
  if (dtype == DType::Bool) return text("(u8)((", computed, ") != 0)");
  const std::string_view format = small_float_format(dtype);
  return text("(", stored_type(dtype), ")",
              format.empty() ? text("(", computed, ")") : text("encode_f32(", computed, ", ", format, ")"));
}

std::string convert(DType from, DType to, const std::string& computed) {
  if (to == DType::Bool) return text("(", computed, " != 0)");
  if (is_float(from) && is_integer(to)) return saturate(from, to, computed);
  return decode(to, encode(to, text("(", compute_type(to), ")", computed)));
}

std::string literal(DType dtype, const void* element) {
  std::uint64_t bits = 0;
  const std::string type = compute_type(dtype);
  converter(dtype, compute_dtype(dtype))(&bits, element, 0, 1);
  if (type == "f32") return text("as_float(", bits, "U)");
  if (type == "f64") return text("as_double((i64)", bits, "UL)");
  return text("(", type, ")", bits, size_of(dtype) == 8 ? "UL" : "U");
}

std::string literal(DType dtype, double number) {
  std::array<std::int64_t, 2> element{};
  converter(DType::Float64, dtype)(element.data(), &number, 0, 1);
  return literal(dtype, element.data());
}

std::string strided_offset(const compiler::StridedAxes& axes, const std::string& position) {
  const auto& [shape, strides] = axes;
  if (axes.size() == 0) return "0";
  const Strides spans = row_major_strides(shape);
  std::string sum;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0) continue;
    sum +=
        text(sum.empty() ? "" : " + ", position, spans[axis] > 1 ? text(" / ", spans[axis]) : "",
             axis > 0 ? text(" % ", shape[axis]) : "", strides[axis] != 1 ? text(" * ", strides[axis]) : "");
  }
  return sum.empty() ? "0" : sum;
}

std::string complete_source(Dialect dialect, const std::string& kernels, bool has_long_indices) {
  return text(dialect == Dialect::Cuda ? kCudaPrelude : kOpenClPrelude, kCommonPrelude, "typedef ",
              has_long_indices ? "i64" : "i32", " idx;\n\n",
              kernels.find("warp_mma(") != std::string::npos ? kTensorCorePrelude : "", helpers_for(kernels),
              kernels);
}

}  // namespace stoker::gpu
