// The arithmetic of ir::Combine.
#pragma once

#include <cmath>
#include <complex>
#include <type_traits>

#include "graph/elements.h"
#include "graph/op.h"

namespace stoker::cpu {

/// Whether `next` displaces `best` as the maximum or minimum. The first NaN displaces everything.
template <bool kMaximum, class T>
bool displaces(T next, T best) {
  if constexpr (ComplexNumber<T>) {
    return false;  // src/ops refuses to order complex numbers
  } else {
    return !std::isnan(best) && !(kMaximum ? next <= best : next >= best);
  }
}

/// The type for a long running sum of T. In float32, adding 1 changes nothing from 2^24 on.
template <class T>
using Total = std::conditional_t<std::same_as<T, float>, double,
                                 std::conditional_t<ComplexNumber<T>, std::complex<double>, T>>;

/// Calls `visitor` with a function (so far, next) -> combined.
template <class T, class Visitor>
void visit_combine(ir::Combine combine, const Visitor& visitor) {
  switch (combine) {
    case ir::Combine::Sum: return visitor([](T a, T b) { return a + b; });
    case ir::Combine::Product: return visitor([](T a, T b) { return a * b; });
    case ir::Combine::Max: return visitor([](T a, T b) { return displaces<true>(b, a) ? b : a; });
    case ir::Combine::Min: return visitor([](T a, T b) { return displaces<false>(b, a) ? b : a; });
    case ir::Combine::Replace: return visitor([](T /*a*/, T b) { return b; });
  }
}

}  // namespace stoker::cpu
