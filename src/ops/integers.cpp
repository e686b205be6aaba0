#include "ops/integers.h"

#include <algorithm>
#include <limits>

#include "graph/convert.h"
#include "ops/arguments.h"

namespace stoker::detail {
namespace {

/// Whole numbers from `low` up to, but without, `high`.
struct WholeRange {
  std::int64_t low, high;

  bool contains(WholeRange other) const { return low <= other.low && other.high <= high; }
  WholeRange within(WholeRange other) const { return {std::max(low, other.low), std::min(high, other.high)}; }
};

/// Those that `dtype` tells apart. A float beyond them may be what rounding made of a neighbour.
WholeRange exact_range(DType dtype) {
  const auto of_significand = [](int bits) { return WholeRange{1 - (1LL << bits), 1LL << bits}; };
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  switch (dtype) {
    case DType::Bool: return {0, 2};
    case DType::UInt64: return {0, kLargest};
    case DType::Int64: return {-kLargest - 1, kLargest};
    case DType::Float8E4M3: return of_significand(4);
    case DType::Float8E5M2: return of_significand(3);
    case DType::BFloat16: return of_significand(8);
    case DType::Float16: return of_significand(11);
    case DType::Float32: return of_significand(24);
    case DType::Float64: return of_significand(53);
    default: break;
  }
  const std::int64_t count = 1LL << (8 * size_of(dtype));
  return is_unsigned(dtype) ? WholeRange{0, count} : WholeRange{-count / 2, count / 2};
}

/// The label of a check that values of `dtype` are in `range`.
std::string check_label(std::string_view what, DType dtype, WholeRange range, std::string_view remedy) {
  const WholeRange exact = is_float(dtype) ? range.within(exact_range(dtype)) : range;
  const std::string demand = text(what, "\nit must be from ", exact.low, " to ", exact.high - 1);
  if (exact.contains(range)) return text(demand, ". ", remedy);
  return text(demand, ", since ", dtype,
              " rounds larger numbers. Correct the data, or keep such numbers in an ",
              "integer dtype from the start, as with Input(..., dtype=\"int32\").");
}

ir::Value check_whole(ir::Value x, WholeRange range, std::string_view what, std::string_view remedy) {
  std::string label = check_label(what, x.dtype(), range, remedy);
  if (is_float(x.dtype())) range = range.within(exact_range(x.dtype()));
  // The stricter of two checks in a row does for both.
  const ir::Node& earlier = x.node();
  if (earlier.op == ir::Op::CheckIndex &&
      WholeRange{earlier.get(ir::attr::low), earlier.get(ir::attr::high)}.contains(range))
    x = x.input(0);
  return ir::check_index(x, range.low, range.high, std::move(label));
}

/// Whether each of `x`, which has a compute dtype, lies in `range`.
ir::Value is_within(ir::Value x, WholeRange range) {
  const WholeRange own = is_float(x.dtype()) ? range : range.within(exact_range(x.dtype()));
  const auto bound = [&](std::int64_t number) {
    return ir::cast(ir::constant_from_bits(*x.graph, {DType::Int64, {}}, &number), x.dtype());
  };
  return ir::bitwise_and(ir::greater_equal(x, bound(own.low)), is_float(x.dtype())
                                                                   ? ir::less(x, bound(own.high))
                                                                   : ir::less_equal(x, bound(own.high - 1)));
}

/// A check gives only int32, so for a wider dtype it sees zeros, but for the values that do not fit.
ir::Value exact_wide_cast(ir::Value x, DType dtype, std::string label) {
  const ir::Value wide = ir::widened(x);
  ir::Value fits = is_within(wide, exact_range(dtype).within(exact_range(x.dtype())));
  if (is_float(x.dtype())) fits = ir::bitwise_and(fits, ir::equal(ir::trunc(wide), wide));
  const ir::Value zeros = ir::check_index(ir::select(fits, 0, wide), 0, 1, std::move(label));
  return ir::cast(x, dtype) + ir::cast(zeros, dtype);
}

}  // namespace

Array checked_choices(const Array& x, std::int64_t count, std::string_view what, std::string_view remedy) {
  require_real(what, x.dtype());
  require_indexable(what, count);
  return apply([&](ir::Value v) { return check_whole(v, {0, count}, what, remedy); }, x);
}

Array choices_or_none(const Array& x, std::int64_t count, std::string_view what) {
  require_real(what, x.dtype());
  require_indexable(what, count);
  return apply(
      [&](ir::Value v) {
        const ir::Value is_choice = is_within(ir::widened(v), {0, count});
        const ir::Value choices = is_float(v.dtype()) ? check_whole(ir::select(is_choice, v, 0), {0, count},
                                                                    what, "Correct the data, or round it.")
                                                      : ir::cast(v, DType::Int32);
        return ir::select(is_choice, choices, -1);
      },
      x);
}

Array exact_cast(const Array& x, DType dtype, std::string_view what, std::string_view remedy) {
  require_real(what, x.dtype());
  if (!is_integer(dtype)) throw TypeError(text(what, ": ", dtype, " is not an integer dtype"));
  const WholeRange range = exact_range(dtype);
  const bool always_fits = x.dtype() == dtype || (!is_float(x.dtype()) && x.dtype() != DType::UInt64 &&
                                                  range.contains(exact_range(x.dtype())));
  return apply(
      [&](ir::Value v) {
        if (always_fits) return ir::cast(v, dtype);
        if (compute_dtype(dtype) == DType::Int32) return ir::cast(check_whole(v, range, what, remedy), dtype);
        return exact_wide_cast(v, dtype, check_label(what, v.dtype(), range, remedy));
      },
      x);
}

Array narrowed_position(const Array& x, std::int64_t low, std::int64_t high) {
  return apply(
      [&](ir::Value v) {
        if (compute_dtype(v.dtype()) == DType::Int32) return ir::cast(v, DType::Int32);
        const auto lowest = static_cast<double>(is_unsigned(v.dtype()) ? 0 : low);
        return ir::cast(ir::minimum(ir::maximum(ir::widened(v), lowest), static_cast<double>(high)),
                        DType::Int32);
      },
      x);
}

}  // namespace stoker::detail
