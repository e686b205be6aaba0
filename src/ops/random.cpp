#include "stoker/random.h"

#include <cmath>
#include <numbers>

#include "array/state.h"
#include "ops/arguments.h"
#include "stoker/elementwise.h"
#include "stoker/indexing.h"
#include "stoker/reductions.h"
#include "stoker/shaping.h"

namespace stoker::random {
namespace {

using ir::Value;

void require_counters(const Array& key, const Shape& shape, int draws) {
  if (key.shape() != Shape{2} || !is_integer(key.dtype()))
    throw TypeError(text("random: a key is two integers, but received ", key.spec()));
  if (element_count(shape) * draws > std::int64_t{1} << 32)
    throw ValueError(
        text("random: shape ", shape, " is too large for one key. Draw it in parts, with a key each."));
}

/// Draw number `draw` for each element. Draws of one key and shape use distinct counters.
Array draw_bits(const Array& key, const Shape& shape, int draw) {
  require_counters(key, shape, draw + 1);
  const std::int64_t size = element_count(shape);
  return detail::apply(
      [&](Value words) {
        const auto word = [&](int i) {
          return ir::reshape(ir::slice(ir::cast(words, DType::UInt32), 0, i, 1), {});
        };
        const Value counter = ir::iota(*words.graph, {DType::UInt32, shape});
        return ir::threefry(word(0), word(1),
                            draw == 0 ? counter : counter + static_cast<double>(size * draw));
      },
      key);
}

int significand_bits(DType dtype) {
  switch (dtype) {
    case DType::BFloat16: return 8;
    case DType::Float16: return 11;
    case DType::Float32: return 24;
    case DType::Float64: return 53;
    default:
      throw TypeError(
          text("random: cannot draw real numbers as ", dtype, ". Ask for a float type of 16 bits or more."));
  }
}

Array long_bits(const Array& key, const Shape& shape, int draw) {
  return bitwise_or(left_shift(astype(draw_bits(key, shape, 2 * draw), DType::UInt64), 32),
                    draw_bits(key, shape, 2 * draw + 1));
}

/// Exactly as many bits as `dtype` holds, so that nothing rounds up to 1.
Array draw_uniform(const Array& key, const Shape& shape, DType dtype, int draw) {
  const int precision = significand_bits(dtype);
  const Array whole = dtype == DType::Float64
                          ? right_shift(long_bits(key, shape, draw), 64 - precision)
                          : astype(right_shift(draw_bits(key, shape, draw), 32 - precision), DType::Int32);
  return astype(whole, dtype) * std::ldexp(1.0, -precision);
}

DType at_least_float32(DType dtype) { return significand_bits(dtype) > 24 ? dtype : DType::Float32; }

}  // namespace

Array key(std::uint32_t seed, std::uint32_t stream) {
  const std::array words{seed, stream};
  return detail::portable_array({words.data(), {DType::UInt32, {2}}}, DType::UInt32);
}

Array bits(const Array& key, const Shape& shape) { return draw_bits(key, shape, 0); }

Array uniform(const Array& key, const Shape& shape, DType dtype) {
  return draw_uniform(key, shape, dtype, 0);
}

Array normal(const Array& key, const Shape& shape, DType dtype) {
  // Box and Muller's transform.
  const DType wide = at_least_float32(dtype);
  const Array radius = sqrt(-2 * log(1 - draw_uniform(key, shape, wide, 0)));
  return astype(radius * cos(2 * std::numbers::pi * draw_uniform(key, shape, wide, 1)), dtype);
}

Array truncated_normal(const Array& key, const Shape& shape, DType dtype) {
  const double mass = std::erf(2 / std::numbers::sqrt2);
  const Array quantile = (2 * uniform(key, shape, at_least_float32(dtype)) - 1) * mass;
  return astype(clip(std::numbers::sqrt2 * erfinv(quantile), -2, 2), dtype);
}

Array randint(const Array& key, const Shape& shape, const Operand& low, const Operand& high, DType dtype) {
  // 64 bits leave no measurable bias in the remainder.
  const Array first = low.as(DType::Int64);
  const Array span = astype(maximum(high.as(DType::Int64) - first, 1), DType::UInt64);
  return astype(first + astype(mod(long_bits(key, shape, 0), span), DType::Int64), dtype);
}

Array categorical(const Array& key, const Array& logits, std::int64_t samples) {
  if (logits.ndim() == 0) throw ValueError("categorical: logits need an axis of classes");
  const DeviceScope scope = detail::beside(logits);
  // The Gumbel-max trick.
  const Array chance = uniform(key, with_new_axis(logits.shape(), logits.ndim() - 1, samples));
  // Infinite noise would tie a class with the masked ones, and large logits would swallow any.
  const Array noise = -log(-log(maximum(chance, 0x1p-25)));
  const Array wide = detail::widened(logits);
  const Array largest = max(wide, Axes{-1}, true);
  return argmax(expand_dims(where(equal(wide, largest), 0, wide - largest), {-2}) + noise, -1);
}

Array shuffle(const Array& key, const Array& x, int axis) {
  const std::int64_t extent = x.shape()[detail::checked_axis("shuffle", axis, x.ndim())];
  const DeviceScope scope = detail::beside(x);
  return take(x, argsort(long_bits(key, {extent}, 0)), axis);
}

Array dropout(const Array& key, const Array& x, const Operand& rate, const std::optional<Shape>& mask_shape) {
  const DeviceScope scope = detail::beside(x);
  const Array keep = 1 - rate.as(DType::Float64);
  const Shape& shape = mask_shape ? *mask_shape : x.shape();
  require_counters(key, shape, 1);
  // Threefry makes only the keys, for a hash that costs a tenth as much.
  const Array chance = detail::apply(
      [&](Value keys) {
        const auto word = [&](int i) { return ir::reshape(ir::slice(keys, 0, i, 1), {}); };
        return ir::uniform(word(0), word(1), ir::iota(*keys.graph, {DType::UInt32, shape}));
      },
      bits(key, {2}));
  const Array is_kept = less(chance, astype(keep, DType::Float32));
  const Array scale = astype(divide_no_nan(1, keep), detail::inexact_dtype(x.dtype()));
  return where(broadcast_to(is_kept, x.shape()), x * scale, 0);
}

}  // namespace stoker::random
