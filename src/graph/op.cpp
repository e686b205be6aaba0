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

constexpr std::array kOtherNames = {
    "copy",        "stop_gradient", "cast",        "select",   "threefry",    "iota",
    "reshape",     "transpose",     "broadcast",   "slice",    "parameter",   "constant",
    "concatenate", "reduce",        "arg_reduce",  "cumulate", "argsort",     "matmul",
    "gather",      "scatter",       "check_index", "softmax",  "log_softmax", "sparse_cross_entropy",
    "cond",        "while",         "scan",        "opaque",   "result",
};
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
