#include "graph/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace stoker {
namespace {

constexpr int kFloatMantissaBits = 23;
constexpr int kFloatBias = 127;

}  // namespace

float SmallFloat::decode(std::uint32_t bits) const {
  const int width = exponent_bits + mantissa_bits;
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const std::uint32_t all_ones = (1U << width) - 1;
  const std::uint32_t infinity = all_ones >> mantissa_bits << mantissa_bits;
  const std::uint32_t magnitude = bits & all_ones;
  std::uint32_t result = 0;
  if (has_infinity ? magnitude >= infinity : magnitude == all_ones) {
    result = has_infinity && magnitude == infinity ? 0x7F800000U : 0x7FC00000U;
  } else if (magnitude >> mantissa_bits == 0 && bias != kFloatBias) {
    result =
        std::bit_cast<std::uint32_t>(std::ldexp(static_cast<float>(magnitude), 1 - bias - mantissa_bits));
  } else {
    result =
        (magnitude << (kFloatMantissaBits - mantissa_bits)) + ((kFloatBias - bias) << kFloatMantissaBits);
  }
  return std::bit_cast<float>(result | (bits >> width << 31));
}

std::uint32_t SmallFloat::encode(float value) const {
  const int width = exponent_bits + mantissa_bits;
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const std::uint32_t all_ones = (1U << width) - 1;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = bits >> 31 << width;
  if (std::isnan(value)) return sign | all_ones;

  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  const std::uint32_t rebias = (kFloatBias - bias) << kFloatMantissaBits;
  if (bias != kFloatBias && magnitude < rebias + (1U << kFloatMantissaBits)) {
    return sign |
           static_cast<std::uint32_t>(std::rint(std::ldexp(std::fabs(value), bias - 1 + mantissa_bits)));
  }
  const int dropped = kFloatMantissaBits - mantissa_bits;
  const std::uint32_t tie_breaker = (1U << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1);
  const std::uint32_t overflow = has_infinity ? all_ones >> mantissa_bits << mantissa_bits : all_ones;
  return sign | std::min((magnitude - rebias + tie_breaker) >> dropped, overflow);
}

}  // namespace stoker
