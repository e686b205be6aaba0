// The engine's operations that only the Keras adapter calls, with their options spelled as it has them.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "callback.h"
#include "convert.h"
#include "ops/integers.h"
#include "ops/sparse_rows.h"
#include "stoker/stoker.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;
using OptionalArray = std::optional<Array>;

void bind_enums(nb::module_& m) {
  nb::enum_<Padding>(m, "Padding").value("VALID", Padding::Valid).value("SAME", Padding::Same);
  nb::enum_<Border>(m, "Border")
      .value("NEAREST", Border::Nearest)
      .value("WRAP", Border::Wrap)
      .value("MIRROR", Border::Mirror)
      .value("SYMMETRIC", Border::Symmetric);
  nb::enum_<Between>(m, "Between")
      .value("LINEAR", Between::Linear)
      .value("LOWER", Between::Lower)
      .value("HIGHER", Between::Higher)
      .value("MIDPOINT", Between::Midpoint)
      .value("NEAREST", Between::Nearest);
  using image::Filter;
  nb::enum_<Filter>(m, "Filter")
      .value("LINEAR", Filter::Linear)
      .value("CUBIC", Filter::Cubic)
      .value("LANCZOS3", Filter::Lanczos3)
      .value("LANCZOS5", Filter::Lanczos5);
}

void bind_arrays(nb::module_& m) {
  m.def("view", lenient(view), "x"_a, "dtype"_a);
  m.def("make_complex", lenient(make_complex), "real"_a, "imag"_a);
  m.def("extend",
        lenient(+[](const Array& x, const Widths& widths, Border border) { return pad(x, widths, border); }),
        "x"_a, "widths"_a, "border"_a);
  m.def("sliding_windows", lenient(sliding_windows), "x"_a, "axis"_a, "size"_a, "stride"_a, "dilation"_a = 1);
  m.def("overlap_add", lenient(overlap_add), "windows"_a, "axis"_a, "extent"_a, "stride"_a, "dilation"_a = 1);
  m.def("sparse_rows", lenient(detail::sparse_rows), "spans"_a, "columns"_a, "values"_a, "width"_a,
        "capacity"_a);
  m.def("searchsorted", lenient(searchsorted), "sorted"_a, "values"_a, "after_equals"_a);
  m.def("quantile", lenient(quantile), "x"_a, "q"_a, "axis"_a.none(), "keepdims"_a, "between"_a,
        "skips_nan"_a);
  m.def("unique", lenient(+[](const Array& x, std::optional<std::int64_t> size) {
          const auto [values, first, inverse, counts] = unique(x, size);
          return Arrays{values, first, inverse, counts};
        }),
        "x"_a, "size"_a.none());
}

void bind_integers(nb::module_& m) {
  m.def("checked_choices", lenient(detail::checked_choices), "x"_a, "count"_a, "what"_a, "remedy"_a);
  m.def("choices_or_none", lenient(detail::choices_or_none), "x"_a, "count"_a, "what"_a);
  m.def("exact_cast", lenient(detail::exact_cast), "x"_a, "dtype"_a, "what"_a, "remedy"_a);
}

void bind_networks(nb::module_& m) {
  m.def("conv",
        lenient(+[](const Array& x, const Array& kernel, const Shape& strides, const Shape& dilations,
                    Padding padding) { return conv(x, kernel, {strides, dilations, padding}); }),
        "x"_a, "kernel"_a, "strides"_a, "dilations"_a, "padding"_a);
  m.def("conv_transpose", lenient(conv_transpose), "x"_a, "kernel"_a, "space"_a, "before"_a, "strides"_a,
        "dilations"_a);
  m.def("pool",
        lenient(+[](const Array& x, const Shape& size, const Shape& strides, Padding padding, bool averages) {
          return (averages ? average_pool : max_pool)(x, size, {strides, {1}, padding});
        }),
        "x"_a, "size"_a, "strides"_a, "padding"_a, "averages"_a);
  m.def("adaptive_max_pool", lenient(adaptive_max_pool), "x"_a, "space"_a);
  m.def("adaptive_average_pool", lenient(adaptive_average_pool), "x"_a, "space"_a);
  m.def("layer_norm",
        lenient(+[](const Array& x, const Axes& axes, const OptionalArray& scale, const OptionalArray& offset,
                    double epsilon) { return layer_norm(x, {axes, scale, offset, epsilon}); }),
        "x"_a, "axes"_a, "scale"_a.none(), "offset"_a.none(), "epsilon"_a);
  m.def("attention",
        lenient(+[](const Array& query, const Array& key, const Array& value, const OptionalArray& bias,
                    const OptionalArray& mask, std::optional<double> scale, bool is_causal, double dropout,
                    const OptionalArray& dropout_key) {
          return attention(query, key, value, {bias, mask, scale, is_causal, dropout, dropout_key});
        }),
        "query"_a, "key"_a, "value"_a, "bias"_a = nb::none(), "mask"_a = nb::none(), "scale"_a = nb::none(),
        "is_causal"_a = false, "dropout"_a = 0.0, "dropout_key"_a = nb::none());
  m.def("fft", lenient(fft), "real"_a, "imaginary"_a.none(), "inverse"_a = false);
  m.def("ctc_loss", lenient(ctc::loss), "logits"_a, "lengths"_a, "labels"_a, "label_lengths"_a, "blank"_a);
  m.def("ctc_decode_greedily",
        lenient(+[](const Array& logits, const Array& lengths, bool merges_repeats, std::int64_t blank) {
          const auto [paths, scores] = ctc::decode_greedily(logits, lengths, merges_repeats, blank);
          return std::pair(paths, scores);
        }),
        "logits"_a, "lengths"_a, "merges_repeats"_a, "blank"_a);
  m.def("ctc_decode_by_beam",
        lenient(+[](const Array& logits, const Array& lengths, std::int64_t width, std::int64_t count,
                    std::int64_t blank) {
          const auto [paths, scores] = ctc::decode_by_beam(logits, lengths, width, count, blank);
          return std::pair(paths, scores);
        }),
        "logits"_a, "lengths"_a, "width"_a, "paths"_a, "blank"_a);
}

void bind_recurrence(nb::module_& m) {
  m.def("bounded_while_loop", &bounded_while_loop, "condition"_a, "body"_a, "state"_a,
        "maximum_iterations"_a);
  nb::enum_<Cell>(m, "Cell").value("SIMPLE", Cell::Simple).value("GRU", Cell::Gru).value("LSTM", Cell::Lstm);
  nb::enum_<Activation>(m, "Activation")
      .value("LINEAR", Activation::Linear)
      .value("TANH", Activation::Tanh)
      .value("SIGMOID", Activation::Sigmoid)
      .value("HARD_SIGMOID", Activation::HardSigmoid)
      .value("HARD_TANH", Activation::HardTanh)
      .value("RELU", Activation::Relu)
      .value("RELU6", Activation::Relu6)
      .value("LEAKY_RELU", Activation::LeakyRelu)
      .value("ELU", Activation::Elu)
      .value("SELU", Activation::Selu)
      .value("GELU", Activation::Gelu)
      .value("SILU", Activation::Silu)
      .value("MISH", Activation::Mish)
      .value("SOFTPLUS", Activation::Softplus)
      .value("SOFTSIGN", Activation::Softsign)
      .value("EXPONENTIAL", Activation::Exponential);
  m.def("recurrence",
        lenient(+[](Cell cell, const Array& inputs, const Array& weights, const Arrays& state,
                    Activation activation, Activation gate, const OptionalArray& mask,
                    const OptionalArray& dropout) {
          return recurrence(cell, inputs, weights, state, {activation, gate, mask, dropout});
        }),
        "cell"_a, "inputs"_a, "weights"_a, "state"_a, "activation"_a = Activation::Tanh,
        "gate"_a = Activation::Sigmoid, "mask"_a = nb::none(), "dropout"_a = nb::none());
}

void bind_images(nb::module_& m) {
  m.def("resample", lenient(image::resample), "x"_a, "axis"_a, "extent"_a, "scale"_a, "translation"_a,
        "filter"_a, "antialias"_a);
  m.def("resize_nearest", lenient(image::resize_nearest), "x"_a, "axis"_a, "extent"_a);
  m.def("sample",
        lenient(
            +[](const Array& x, const Arrays& coordinates, bool interpolates, std::optional<Border> border,
                const Operand& fill) { return image::sample(x, coordinates, {interpolates, border, fill}); }),
        "x"_a, "coordinates"_a, "interpolates"_a, "border"_a.none(), "fill"_a);
  m.def("homography", lenient(image::homography), "source"_a, "target"_a);
  m.def("rgb_to_hsv", lenient(image::rgb_to_hsv), "rgb"_a);
  m.def("hsv_to_rgb", lenient(image::hsv_to_rgb), "hsv"_a);
}

}  // namespace

void bind_parts(nb::module_ parts) {
  bind_enums(parts);
  bind_arrays(parts);
  bind_integers(parts);
  bind_networks(parts);
  bind_recurrence(parts);
  bind_images(parts);
}

}  // namespace stoker::python
