#include "graph/op.h"

#include <array>

namespace stoker::ir {
namespace {

constexpr bool kGivesSame = false;
constexpr bool kGivesBool = true;

constexpr std::array kRows = {
#define STOKER_UNARY(Name, name, domain, result, ...) TableRow{#name, 1, Domain::domain, kGives##result},
#define STOKER_BINARY(Name, name, domain, result, ...) TableRow{#name, 2, Domain::domain, kGives##result},
#include "stoker/elementwise.def"
};

// clang-format off
constexpr std::array kOtherNames = {
    "copy", "stop_gradient", "cast", "select", "threefry", "uniform", "iota",
    "reshape", "transpose", "broadcast", "window", "slice",
    "parameter", "constant",
    "concatenate", "pad", "bitcast", "reduce", "arg_reduce", "fold", "arg_fold", "cumulate", "argsort", "matmul",
    "gather", "scatter", "check_index", "sparse_input_gradient", "sparse_kernel_gradient",
    "winograd_weights", "winograd_conv", "winograd_kernel_gradient",
#define STOKER_COMPOSITE(Name, name, ...) #name,
#include "graph/composites/list.def"
    "cond", "while", "scan", "custom", "opaque", "result",
};
// clang-format on
static_assert(kRows.size() + kOtherNames.size() == static_cast<std::size_t>(Op::Result) + 1);

}  // namespace

const TableRow& table_row(Op op) { return kRows.at(static_cast<std::size_t>(op)); }

bool accepts(Domain domain, DType dtype) {
  switch (domain) {
    case Domain::Any: return true;
    case Domain::Number: return dtype != DType::Bool;
    case Domain::Real: return !is_complex(dtype);
    case Domain::Inexact: return is_inexact(dtype);
    case Domain::RealFloat: return is_float(dtype);
    case Domain::Integer: return !is_inexact(dtype);
  }
  return false;
}

std::string_view name_of(Op op) {
  return is_tabled(op) ? table_row(op).name : kOtherNames[static_cast<std::size_t>(op) - kRows.size()];
}

}  // namespace stoker::ir
