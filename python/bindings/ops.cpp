#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "convert.h"
#include "docstrings.h"
#include "graph/text.h"
#include "stoker/stoker.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;
using Unary = Array (*)(const Array&);
using Binary = Array (*)(const Operand&, const Operand&);
using Product = Array (*)(const Array&, const Array&);

template <class Function>
using Named = std::initializer_list<std::pair<const char*, Function>>;

/// Binds a function with its docstring.
template <class Function, class... Arguments>
void def_op(nb::module_& m, const char* name, Function function, const Arguments&... arguments) {
  m.def(name, function, arguments..., doc(name));
}

void bind_elementwise(nb::module_& m) {
  const Named<Unary> unary = {
#define STOKER_UNARY(Name, name, ...) {#name, name},
#define STOKER_BINARY(...)
#include "stoker/elementwise.def"
      {"stop_gradient", stop_gradient},
      {"logical_not", logical_not},
      {"invert", invert},
      {"isnan", isnan},
      {"isinf", isinf},
      {"isfinite", isfinite},
      {"reciprocal", reciprocal},
      {"exp2", exp2},
      {"log2", log2},
      {"log10", log10},
      {"relu6", relu6},
      {"selu", selu},
      {"silu", silu},
      {"softsign", softsign},
      {"log_sigmoid", log_sigmoid},
      {"hard_sigmoid", hard_sigmoid},
      {"hard_silu", hard_silu},
      {"real", real},
      {"imag", imag},
      {"conjugate", conjugate},
      {"signbit", signbit},
      {"i0", i0},
  };
  const Named<Binary> binary = {
#define STOKER_UNARY(...)
#define STOKER_BINARY(Name, name, ...) {#name, name},
#include "stoker/elementwise.def"
      {"logical_and", logical_and},
      {"logical_or", logical_or},
      {"logical_xor", logical_xor},
      {"logaddexp", logaddexp},
      {"divide_no_nan", divide_no_nan},
      {"fmod", fmod},
      {"gcd", gcd},
      {"nextafter", nextafter},
  };
  for (const auto& [name, function] : unary) def_op(m, name, lenient(function), "x"_a);
  for (const auto& [name, function] : binary) def_op(m, name, lenient(function), "x1"_a, "x2"_a);
  def_op(m, "where", lenient(where), "condition"_a, "x1"_a, "x2"_a);
  def_op(m, "clip", lenient(clip), "x"_a, "x_min"_a, "x_max"_a);
  def_op(m, "isclose", lenient(isclose), "x1"_a, "x2"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8,
         "equal_nan"_a = false);
  def_op(m, "round", lenient(round), "x"_a, "decimals"_a = 0);
}

void bind_creation(nb::module_& m) {
  def_op(m, "full", lenient(full), "shape"_a, "fill_value"_a, "dtype"_a = nb::none());
  def_op(m, "zeros", lenient(zeros), "shape"_a, "dtype"_a = "float32");
  def_op(m, "ones", lenient(ones), "shape"_a, "dtype"_a = "float32");
  def_op(m, "arange",
         lenient(+[](nb::handle start, nb::handle stop, nb::handle step, std::optional<DType> dtype) {
           const DType natural = promote_types(result_type(to_operand(start), to_operand(step)),
                                               stop.is_none() ? DType::Int32 : to_operand(stop).dtype());
           const auto number = [](nb::handle value) { return static_cast<double>(nb::float_(value)); };
           return arange(stop.is_none() ? 0 : number(start), number(stop.is_none() ? start : stop),
                         number(step), dtype.value_or(natural));
         }),
         "start"_a, "stop"_a = nb::none(), "step"_a = 1, "dtype"_a = nb::none());
  def_op(m, "linspace", lenient(linspace), "start"_a, "stop"_a, "num"_a = 50, "endpoint"_a = true,
         "dtype"_a = "float32");
  def_op(m, "eye",
         lenient(+[](std::int64_t n, std::optional<std::int64_t> columns, std::int64_t k, DType dtype) {
           return eye(n, columns.value_or(n), k, dtype);
         }),
         "N"_a, "M"_a = nb::none(), "k"_a = 0, "dtype"_a = "float32");
  def_op(m, "tril", lenient(tril), "x"_a, "k"_a = 0);
  def_op(m, "triu", lenient(triu), "x"_a, "k"_a = 0);
}

void bind_shaping(nb::module_& m) {
  def_op(m, "reshape", lenient(reshape), "x"_a, "shape"_a);
  def_op(m, "expand_dims", lenient(expand_dims), "x"_a, "axis"_a);
  def_op(m, "squeeze", lenient(squeeze), "x"_a, "axis"_a = nb::none());
  def_op(m, "broadcast_to", lenient(broadcast_to), "x"_a, "shape"_a);
  def_op(m, "transpose", lenient(transpose), "x"_a, "axes"_a = nb::none());
  def_op(m, "swapaxes", lenient(swapaxes), "x"_a, "axis1"_a, "axis2"_a);
  def_op(m, "moveaxis", lenient(moveaxis), "x"_a, "source"_a, "destination"_a);
  def_op(m, "concatenate", lenient(concatenate), "xs"_a, "axis"_a = 0);
  def_op(m, "stack", lenient(stack), "xs"_a, "axis"_a = 0);
  def_op(m, "unstack", lenient(unstack), "x"_a, "axis"_a = 0);
  def_op(m, "split", lenient(+[](const Array& x, nb::handle where, int axis) {
           return to_array(where).ndim() == 0 ? split(x, to_shape(where)[0], axis)
                                              : split(x, to_shape(where), axis);
         }),
         "x"_a, "indices_or_sections"_a, "axis"_a = 0);
  def_op(m, "tile", lenient(tile), "x"_a, "repeats"_a);
  def_op(m, "repeat", lenient(repeat), "x"_a, "repeats"_a, "axis"_a = nb::none());
  def_op(m, "flip", lenient(flip), "x"_a, "axis"_a = nb::none());
  def_op(m, "roll", lenient(+[](const Array& x, const Array& shift, std::optional<int> axis) {
           return roll(x, shift, axis);
         }),
         "x"_a, "shift"_a, "axis"_a = nb::none());
  def_op(m, "pad", lenient(+[](const Array& x, const Widths& widths, const Operand& value) {
           return pad(x, widths, value);
         }),
         "x"_a, "pad_width"_a, "value"_a = 0);
  def_op(m, "diagonal", lenient(diagonal), "x"_a, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1);
}

void bind_reductions(nb::module_& m) {
  const Named<decltype(&sum)> reductions = {{"sum", sum},   {"prod", prod}, {"max", max},
                                            {"min", min},   {"all", all},   {"any", any},
                                            {"mean", mean}, {"var", var},   {"logsumexp", logsumexp}};
  for (const auto& [name, function] : reductions)
    def_op(m, name, lenient(function), "x"_a, "axis"_a = nb::none(), "keepdims"_a = false);
  def_op(m, "argmax", lenient(argmax), "x"_a, "axis"_a = nb::none(), "keepdims"_a = false);
  def_op(m, "argmin", lenient(argmin), "x"_a, "axis"_a = nb::none(), "keepdims"_a = false);
  def_op(m, "cumsum", lenient(cumsum), "x"_a, "axis"_a = nb::none());
  def_op(m, "cumprod", lenient(cumprod), "x"_a, "axis"_a = nb::none());
  def_op(m, "argsort", lenient(argsort), "x"_a, "axis"_a.none() = -1);
  def_op(m, "sort", lenient(sort), "x"_a, "axis"_a.none() = -1);
  def_op(m, "top_k", lenient(top_k), "x"_a, "k"_a);
  def_op(m, "nonzero", lenient(nonzero), "x"_a);
  def_op(m, "isin", lenient(isin), "x1"_a, "x2"_a);
  def_op(m, "bincount", lenient(bincount), "x"_a, "weights"_a = nb::none(), "minlength"_a = 0);
}

Update update_named(std::optional<std::string_view> reduction) {
  if (!reduction) return Update::Replace;
  for (const auto& [name, how] : Named<Update>{
           {"add", Update::Add}, {"mul", Update::Multiply}, {"max", Update::Max}, {"min", Update::Min}}) {
    if (*reduction == name) return how;
  }
  throw ValueError(text("scatter_update: reduction '", *reduction,
                        "' is unknown. Choose from None, 'add', 'mul', 'max' and 'min'."));
}

void bind_indexing(nb::module_& m) {
  def_op(m, "take", lenient(take), "x"_a, "indices"_a, "axis"_a = nb::none());
  def_op(m, "take_along_axis", lenient(take_along_axis), "x"_a, "indices"_a, "axis"_a = nb::none());
  def_op(m, "scatter_update",
         lenient(+[](const Array& x, const Array& indices, const Array& updates,
                     std::optional<std::string_view> reduction) {
           return scatter_update(x, indices, updates, update_named(reduction));
         }),
         "x"_a, "indices"_a, "updates"_a, "reduction"_a = nb::none());
  def_op(m, "dynamic_slice", lenient(dynamic_slice), "x"_a, "start"_a, "shape"_a);
  def_op(m, "dynamic_update", lenient(dynamic_update), "x"_a, "start"_a, "block"_a);
}

void bind_products(nb::module_& m) {
  for (const auto& [name, function] : Named<Product>{{"matmul", matmul}, {"dot", dot}, {"outer", outer}})
    def_op(m, name, lenient(function), "x1"_a, "x2"_a);
  def_op(m, "tensordot", lenient(+[](const Array& a, const Array& b, nb::handle axes) {
           if (!PyIndex_Check(axes.ptr())) return tensordot(a, b, to_axes(axes[0]), to_axes(axes[1]));
           const int count = std::min(to_axes(axes).at(0), a.ndim() + 1);
           Axes last;
           Axes first;
           for (int i = 0; i < count; ++i) last.push_back(i - count), first.push_back(i);
           return tensordot(a, b, last, first);
         }),
         "x1"_a, "x2"_a, "axes"_a = 2);
  def_op(
      m, "einsum",
      [](std::string_view subscripts, const nb::args& operands) {
        return lenient(einsum)(subscripts, operands);
      },
      "subscripts"_a, "operands"_a);
}

void bind_nn(nb::module_& m) {
  def_op(m, "leaky_relu", lenient(leaky_relu), "x"_a, "negative_slope"_a = 0.2);
  def_op(m, "elu", lenient(elu), "x"_a, "alpha"_a = 1.0);
  def_op(m, "celu", lenient(celu), "x"_a, "alpha"_a = 1.0);
  def_op(m, "gelu", lenient(gelu), "x"_a, "approximate"_a = true);
  def_op(m, "softmax", lenient(softmax), "x"_a, "axis"_a = -1);
  def_op(m, "log_softmax", lenient(log_softmax), "x"_a, "axis"_a = -1);
  def_op(m, "sparsemax", lenient(sparsemax), "x"_a, "axis"_a = -1);
  def_op(m, "one_hot", lenient(one_hot), "labels"_a, "classes"_a, "axis"_a = -1, "dtype"_a = "float32");
  def_op(m, "sparse_cross_entropy", lenient(sparse_cross_entropy), "logits"_a, "labels"_a, "axis"_a = -1);
  def_op(m, "cross_entropy", lenient(cross_entropy), "logits"_a, "targets"_a, "axis"_a = -1);
  def_op(m, "binary_cross_entropy", lenient(binary_cross_entropy), "logits"_a, "targets"_a);
}

}  // namespace

void bind_ops(nb::module_ ops) {
  bind_elementwise(ops);
  bind_creation(ops);
  bind_shaping(ops);
  bind_reductions(ops);
  bind_indexing(ops);
  bind_products(ops);
  bind_nn(ops);
}

void bind_random(nb::module_ random) {
  random.def("bits", lenient(random::bits), "key"_a, "shape"_a);
  random.def("uniform", lenient(random::uniform), "key"_a, "shape"_a, "dtype"_a);
  random.def("normal", lenient(random::normal), "key"_a, "shape"_a, "dtype"_a);
  random.def("truncated_normal", lenient(random::truncated_normal), "key"_a, "shape"_a, "dtype"_a);
  random.def("randint", lenient(random::randint), "key"_a, "shape"_a, "low"_a, "high"_a, "dtype"_a);
  random.def("categorical", lenient(random::categorical), "key"_a, "logits"_a, "samples"_a);
  random.def("shuffle", lenient(random::shuffle), "key"_a, "x"_a, "axis"_a);
  random.def("gamma", lenient(random::gamma), "key"_a, "shape"_a, "alpha"_a, "dtype"_a);
  random.def("beta", lenient(random::beta), "key"_a, "shape"_a, "alpha"_a, "beta"_a, "dtype"_a);
  random.def("binomial", lenient(random::binomial), "key"_a, "shape"_a, "counts"_a, "probabilities"_a,
             "dtype"_a);
  random.def("dropout", lenient(random::dropout), "key"_a, "x"_a, "rate"_a, "mask_shape"_a = nb::none());
}

}  // namespace stoker::python
