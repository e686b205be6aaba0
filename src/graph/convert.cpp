#include "graph/convert.h"

#include "graph/elements.h"

namespace stoker {
namespace {

template <class From, class To>
void convert_run(void* to, const void* from, std::int64_t byte_stride, std::int64_t count) {
  auto* __restrict out = static_cast<std::byte*>(to);
  const auto* __restrict in = static_cast<const std::byte*>(from);
  constexpr auto kIn = static_cast<std::int64_t>(From::kBytes);
  constexpr auto kOut = static_cast<std::int64_t>(To::kBytes);
  constexpr bool kIsCopy = std::same_as<From, To> && !std::same_as<To, BoolElement>;

  if constexpr (kIsCopy) {
    if (byte_stride == kIn && count > 1) {
      std::memcpy(out, in, count * kOut);
    } else {
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < count; ++i) std::memcpy(out + i * kOut, in + i * byte_stride, kOut);
    }
  } else if ((kIn == 4 || kOut == 4) && byte_stride == kIn) {
    // The fixed stride lets the compiler vectorise the conversions that training meets.
    for (std::int64_t i = 0; i < count; ++i) To::store(out + i * kOut, From::load(in + i * kIn));
  } else {
    for (std::int64_t i = 0; i < count; ++i) To::store(out + i * kOut, From::load(in + i * byte_stride));
  }
}

}  // namespace

Converter converter(DType from, DType to) {
  return visit_element(from, [to]<class From>(From) {
    return visit_element(to, []<class To>(To) -> Converter { return convert_run<From, To>; });
  });
}

}  // namespace stoker
