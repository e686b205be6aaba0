#include "backends/cpu/scalar_functions.h"

#include "backends/cpu/scalar_math.h"
#include "graph/elements.h"

namespace stoker::cpu {
namespace {

using ir::Domain;
using ir::Op;
// The table's expressions name the standard functions without their namespace.
using namespace std;  // NOLINT(google-build-using-namespace)

template <class T>
constexpr bool computes(Domain domain) {
  switch (domain) {
    case Domain::Real: return !ComplexNumber<T>;
    case Domain::Inexact: return !integral<T>;
    case Domain::RealFloat: return floating_point<T>;
    case Domain::Integer: return integral<T>;
    default: return true;
  }
}

template <class T, class Row>
void apply(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  using Result = decltype(Row()(T(), T()));
  using Stored = conditional_t<same_as<Result, bool>, int32_t, T>;
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Stored*>(out)[i] = Row()(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

template <class T>
void choose(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] =
        static_cast<const T*>(static_cast<const int32_t*>(condition)[i] != 0 ? a : b)[i];
  }
}

template <class T>
TileFunction find_function(Op op) {
  switch (op) {
#define STOKER_BINARY(Name, name, domain, result, value, ...)           \
  case Op::Name:                                                        \
    if constexpr (computes<T>(Domain::domain)) {                        \
      const auto row = [](T a, [[maybe_unused]] T b) { return value; }; \
      return apply<T, decltype(row)>;                                   \
    }                                                                   \
    return nullptr;
#define STOKER_UNARY STOKER_BINARY
#include "stoker/elementwise.def"
    case Op::Select: return choose<T>;
    default: return nullptr;
  }
}

}  // namespace

TileFunction scalar_function(Op op, DType dtype) {
  return visit_compute_type(dtype, [op]<class T>(T) { return find_function<T>(op); });
}

}  // namespace stoker::cpu
