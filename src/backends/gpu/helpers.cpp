#include "backends/gpu/helpers.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "backends/gpu/code.h"
#include "graph/text.h"

namespace stoker::gpu {
namespace {

using ir::Op;

/// In a body, $T is the type, $U the unsigned integer of its size, and helper_$T another helper.
struct Helper {
  std::string_view result;
  std::string_view parameters;
  std::string_view for_floats;
  std::string_view for_integers;
};

// These follow backends/cpu/scalar_math.h and graph/elements.cpp, which say why.
const std::map<std::string_view, Helper>& hand_written() {
  static const std::map<std::string_view, Helper> helpers{
      {"magnitude", {"$T", "$T a", "return fabs(a);", "return a > 0 ? a : ($T)(0 - ($U)a);"}},
      {"signum", {"$T", "$T a", "return a > 0 ? 1 : a < 0 ? -1 : a;", "return a > 0 ? 1 : a == 0 ? 0 : -1;"}},
      {"log_one_plus_exp", {"$T", "$T a", "return (a > 0 ? a : 0) + log1p(exp(-fabs(a)));"}},
      {"inverse_erf",
       {"$T", "$T a", R"(const $T y = fabs(a), shape = ($T)147 / 1000, slope = ($T)1128379167 / 1000000000;
  if (!(y < 1)) return a * as_float(y == 1 ? 0x7F800000U : 0x7FC00000U);
  const $T log_rest = log1p(-y * y), middle = slope * slope / (2 * shape) + log_rest / 2;
  $T x = sqrt(fabs(sqrt(middle * middle - log_rest / shape) - middle));
  for (int step = 0; step < (int)sizeof($T) - 1; ++step) x -= (2 * y < 1 ? erf(x) - y : (1 - y) - erfc(x)) * exp(x * x) / slope;
  return a < 0 ? -x : x;)"}},
      {"floored_remainder",
       {"$T", "$T a, $T b", R"(const $T rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;)",
        R"(const $T rest = b == 0 || ($signed && b == ($T)-1) ? 0 : a % b;
  return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;)"}},
      {"floored_quotient",
       {"$T", "$T a, $T b", R"(const $T rest = fmod(a, b);
  return b == 0 ? a / b : rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);)",
        R"(if (b == 0) return 0;
  if ($signed && b == ($T)-1) return ($T)(0 - ($U)a);
  return a / b - (a % b != 0 && (a > 0) != (b > 0) ? 1 : 0);)"}},
      {"raise",
       {"$T", "$T a, $T b", "return pow(a, b);", R"(if (b != 0 && !(b > 0) && magnitude_$T(a) != 1) return 0;
  $U result = 1, base = a;
  for ($U bits = b; bits != 0; bits >>= 1, base *= base) result *= bits & 1 ? base : 1;
  return result;)"}},
      {"shift_left", {"$T", "$T a, $T b", "", "return ($U)b >= 8 * sizeof($T) ? 0 : ($U)a << b;"}},
      {"shift_right",
       {"$T", "$T a, $T b", "", "return ($U)b < 8 * sizeof($T) ? a >> b : a == 0 || a > 0 ? 0 : -1;"}},
      {"clamp_row", {"$T", "$T row, $T last", "", "return row < 0 ? 0 : row > last ? last : row;"}},
      {"above",
       {"int", "$T next, $T best", "return best == best && !(next <= best);", "return next > best;"}},
      {"below",
       {"int", "$T next, $T best", "return best == best && !(next >= best);", "return next < best;"}},
      {"to_signed",
       {"i64", "$T a, i64 highest",
        "return a >= ($T)highest ? highest : a <= ($T)(-highest - 1) ? -highest - 1 : a == a ? (i64)a : 0;"}},
      {"to_unsigned",
       {"u64", "$T a, u64 highest", "return a >= ($T)highest ? highest : a > 0 ? (u64)a : 0;"}},
      {"decode",
       {"f32", "u32 bits, int exponent, int mantissa, int has_infinity",
        R"(const int width = exponent + mantissa, bias = (1 << (exponent - 1)) - 1;
  const u32 ones = (1U << width) - 1, infinity = ones >> mantissa << mantissa, size = bits & ones;
  u32 result = (size << (23 - mantissa)) + ((127 - bias) << 23);
  if (size >> mantissa == 0 && bias != 127) result = as_uint((f32)size * as_float((u32)(128 - bias - mantissa) << 23));
  if (has_infinity ? size >= infinity : size == ones) result = has_infinity && size == infinity ? 0x7F800000U : 0x7FC00000U;
  return as_float(result | (bits >> width << 31));)"}},
      {"encode",
       {"u32", "f32 value, int exponent, int mantissa, int has_infinity",
        R"(const int width = exponent + mantissa, bias = (1 << (exponent - 1)) - 1, dropped = 23 - mantissa;
  const u32 ones = (1U << width) - 1, negative = as_uint(value) >> 31 << width, size = as_uint(value) & 0x7FFFFFFFU;
  const u32 rebias = (127 - bias) << 23, overflow = has_infinity ? ones >> mantissa << mantissa : ones;
  if (value != value) return negative | ones;
  if (bias != 127 && size < rebias + (1U << 23)) return negative | (u32)rint(fabs(value) * as_float((u32)(126 + bias + mantissa) << 23));
  const u32 rounded = (size - rebias + (1U << (dropped - 1)) - 1 + ((size >> dropped) & 1)) >> dropped;
  return negative | (rounded < overflow ? rounded : overflow);)"}},
      {"uniform",
       {"f32", "u32 key0, u32 key1, u32 counter", "",
        R"(u32 x = counter * 0x9E3779B1U + key0;
  x = (x ^ x >> 16) * 0x21F0AAADU ^ key1;
  x = (x ^ x >> 15) * 0x735A2D97U;
  return (f32)(x >> 8) * (1.0f / 16777216);)"}},
      {"threefry",
       {"u32", "u32 key0, u32 key1, u32 counter", "",
        R"(u32 key2 = key0 ^ key1 ^ 0x1BD11BDAU, x0 = counter + key0, x1 = key1;
#pragma unroll
  for (u32 injection = 1; injection <= 5; ++injection) {
#pragma unroll
    for (int mix = 0; mix < 4; ++mix) {
      const u32 turn = (injection % 2 ? 0x061A0F0DU : 0x18101D11U) >> (8 * mix) & 31;
      x0 += x1;
      x1 = x0 ^ (x1 << turn | x1 >> (32 - turn));
    }
    const u32 used = key0;
    key0 = key1, key1 = key2, key2 = used;
    x0 += key0, x1 += key1 + injection;
  }
  return x0 ^ x1;)"}},
      // The next three follow runtime/permutation.cpp.
      {"mix_bits", {"u64", "u64 x", "", R"(x += 0x9E3779B97F4A7C15UL;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9UL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBUL;
  return x ^ (x >> 31);)"}},
      {"add_hash",
       {"u32", "u32 x, u32 other, u32 key, u32 extent", "", R"(u32 hash = (other ^ key) * 0x9E3779B1U;
  hash = (hash ^ (hash >> 15)) * 0x85EBCA6BU;
  x += (u32)((u64)hash * extent >> 32);
  return x < extent ? x : x - extent;)"}},
      {"permuted",
       {"i64", "i64 position, i64 size, u32 rows, u32 columns, u64 seed, u64 stream", "",
        R"(u32 row = position / columns, column = position % columns;
  do {
    u64 state = mix_bits_u64(seed) ^ stream;
    for (int pair = 0; pair < 4; ++pair) {
      state = mix_bits_u64(state);
      row = add_hash_u32(row, column, state >> 32, rows);
      state = mix_bits_u64(state);
      column = add_hash_u32(column, row, state >> 32, columns);
    }
    position = (i64)row * columns + column;
  } while (position >= size);
  return position;)"}},
  };
  return helpers;
}

constexpr std::array kTableExpressions = {
#define STOKER_UNARY(Name, name, domain, result, value, ...) std::string_view(#value),
#define STOKER_BINARY STOKER_UNARY
#include "stoker/elementwise.def"
};

constexpr std::string_view kTablePrefix = "op_";

/// Calls `visit` with each identifier of `code` that is followed by a parenthesis, and where it starts.
void for_each_call(std::string_view code, const auto& visit) {
  const auto is_letter = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; };
  for (std::size_t end = code.find('('); end != std::string_view::npos; end = code.find('(', end + 1)) {
    std::size_t start = end;
    while (start > 0 && is_letter(code[start - 1])) --start;
    if (start < end) visit(code.substr(start, end - start), start);
  }
}

/// The table's C++ expression, with typed helpers in place of templates.
std::string table_body(Op op, std::string_view type) {
  const std::string_view expression = kTableExpressions[static_cast<int>(op)];
  std::string body;
  std::size_t copied = 0;
  for_each_call(expression, [&](std::string_view name, std::size_t start) {
    body += expression.substr(copied, start - copied);
    body += name == "T" ? "($T)" : text(name, hand_written().contains(name) ? "_$T" : "");
    copied = start + name.size();
  });
  body += expression.substr(copied);
  // Signed overflow is undefined in C, and must wrap.
  const bool wraps =
      op == Op::Negative || op == Op::Square || op == Op::Add || op == Op::Subtract || op == Op::Multiply;
  const std::string operands = text(wraps && type[0] == 'i' ? "const $U a = x" : "const $T a = x",
                                    ir::table_row(op).arity == 2 ? ", b = y;" : ";");
  return text(operands, " return ", body, ";");
}

std::string definition_of(std::string_view name) {
  const std::size_t cut = name.rfind('_');
  if (cut == std::string_view::npos || name.size() != cut + 4) return {};
  const std::string_view stem = name.substr(0, cut);
  const std::string type(name.substr(cut + 1));
  const auto define = [&](std::string_view result, std::string_view parameters, std::string_view body) {
    return expand(text("FUNCTION ", result, " ", name, "(", parameters, ") {\n  ", body, "\n}\n"),
                  {{"T", type}, {"U", "u" + type.substr(1)}, {"signed", type[0] == 'i' ? 1 : 0}});
  };
  if (const auto found = hand_written().find(stem); found != hand_written().end()) {
    const Helper& helper = found->second;
    return define(helper.result, helper.parameters, type[0] == 'f' ? helper.for_floats : helper.for_integers);
  }
  for (int i = 0; stem.starts_with(kTablePrefix) && i < std::ssize(kTableExpressions); ++i) {
    const ir::TableRow& row = ir::table_row(static_cast<Op>(i));
    if (row.name == stem.substr(kTablePrefix.size()))
      return define(row.gives_bool ? "i32" : "$T", row.arity == 2 ? "$T x, $T y" : "$T x",
                    table_body(static_cast<Op>(i), type));
  }
  return {};
}

void add_helpers(std::string_view code, std::set<std::string>& seen, std::string& definitions) {
  for_each_call(code, [&](std::string_view name, std::size_t /*start*/) {
    if (!seen.emplace(name).second) return;
    const std::string definition = definition_of(name);
    add_helpers(definition, seen, definitions);
    definitions += definition;
  });
}

}  // namespace

std::string helpers_for(const std::string& code) {
  std::set<std::string> seen;
  std::string definitions;
  add_helpers(code, seen, definitions);
  return definitions;
}

std::string tabled_function(Op op, DType dtype) {
  return text(kTablePrefix, ir::name_of(op), "_", compute_type(dtype));
}

std::string combined(ir::Combine combine, DType dtype, const std::string& so_far, const std::string& next) {
  constexpr std::array kOps{Op::Add, Op::Multiply, Op::Maximum, Op::Minimum};
  if (combine == ir::Combine::Replace) return next;
  return text(tabled_function(kOps[static_cast<int>(combine)], dtype), "(", so_far, ", ", next, ")");
}

std::string add_compensated(const std::string& total, const std::string& excess, const std::string& next) {
  // An infinite sum has no excess.
  return expand(
      "{ const f32 term = $next - $excess, sum = $total + term, over = (sum - $total) - term; "
      "$excess = over - over == 0 ? over : 0; $total = sum; }",
      {{"total", total}, {"excess", excess}, {"next", next}});
}

}  // namespace stoker::gpu
