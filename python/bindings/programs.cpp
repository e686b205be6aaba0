// Tracing, differentiation and control flow, on flat lists of arrays.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "array/tape.h"
#include "array/trace.h"
#include "callback.h"
#include "convert.h"
#include "gil.h"
#include "graph/text.h"
#include "guard.h"
#include "runtime/profile.h"
#include "stoker/stoker.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;
using Specs = std::vector<ArraySpec>;
using ArraysPair = std::pair<Arrays, Arrays>;
using NumpyFunction = std::function<std::vector<nb::object>(std::vector<nb::object>)>;

Arrays call_numpy(std::string name, NumpyFunction function, const Arrays& inputs, const Specs& results) {
  const auto on_host = [name, function = std::move(function), given = detail::specs_of(inputs), results](
                           std::span<void* const> in, std::span<void* const> out) {
    const runtime::Site site{runtime::Activity::Python, "host call: " + name};
    const runtime::Span span(site);
    const HoldGil gil;
    std::vector<nb::object> arguments;
    for (std::size_t i = 0; i < in.size(); ++i)
      arguments.push_back(to_ndarray(detail::portable_array({in[i], given[i]}, given[i].dtype)));
    const std::vector<nb::object> returned = function(std::move(arguments));
    Arrays values;
    for (std::size_t i = 0; i < returned.size(); ++i)
      values.push_back(i < results.size() ? to_array(returned[i], results[i].dtype) : to_array(returned[i]));
    if (detail::specs_of(values) != results)
      throw ValueError(
          text(name, ": the host function returned ", detail::specs_of(values), " in place of ", results));
    for (std::size_t i = 0; i < values.size(); ++i) values[i].copy_to(out[i], results[i].dtype);
  };
  return host_call(std::move(name), on_host, inputs, results);
}

std::vector<nb::object> run_on_numpy(const Program& program, const nb::list& inputs, bool gives_logs) {
  Arrays arrays;
  for (const nb::handle input : inputs)
    arrays.push_back(detail::portable_array(view_of(input), program.input_specs().at(arrays.size()).dtype));
  std::vector<nb::object> results;
  for (const Array& output : program(arrays))
    results.push_back(gives_logs ? to_log_value(output) : to_ndarray(output));
  return results;
}

}  // namespace

void bind_programs(nb::module_& m) {
  bind_guard(m);
  nb::class_<ArraySpec>(m, "Spec", "A shape and a dtype.")
      .def(
          "__init__",
          [](ArraySpec* self, nb::handle shape, nb::handle dtype) {
            new (self) ArraySpec{to_dtype(dtype), to_shape(shape)};
          },
          "shape"_a, "dtype"_a)
      .def_prop_ro(
          "shape", [](const ArraySpec& spec) { return to_tuple(spec.shape); },
          nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_prop_ro("dtype", [](const ArraySpec& spec) { return std::string(name_of(spec.dtype)); });
  m.def("specs_of", &detail::specs_of, "arrays"_a);
  m.def("specs_key", [](const Specs& specs) { return text(specs, current_device()); }, "specs"_a);

  nb::class_<KernelSummary>(m, "KernelSummary")
      .def_ro("operations", &KernelSummary::operations)
      .def_ro("results", &KernelSummary::results)
      .def_ro("layers", &KernelSummary::layers)
      .def_ro("flops", &KernelSummary::flops)
      .def_ro("bytes", &KernelSummary::bytes);
  nb::class_<ProgramSummary>(m, "ProgramSummary")
      .def_ro("device", &ProgramSummary::device)
      .def_ro("kernels", &ProgramSummary::kernels)
      .def_ro("workspace_bytes", &ProgramSummary::workspace_bytes)
      .def_ro("variable_bytes", &ProgramSummary::variable_bytes)
      .def_ro("source", &ProgramSummary::source);
  nb::class_<Program>(m, "Program")
      .def(
          "__init__",
          [](Program* self, const ArrayFunction& function, const Specs& inputs) {
            new (self) Program(watched_for_frozen_values(function), inputs);
          },
          "function"_a, "inputs"_a)
      .def(
          "__init__",
          [](Program* self, const ArrayFunction& function, const Specs& inputs, const Replicas& replicas) {
            new (self) Program(watched_for_frozen_values(function), inputs, replicas);
          },
          "function"_a, "inputs"_a, "replicas"_a)
      .def("__call__", &Program::operator(), "inputs"_a)
      .def("with_last_inputs", &Program::with_last_inputs, "last"_a)
      .def("run_on_numpy", &run_on_numpy, "inputs"_a, "gives_logs"_a)
      .def_prop_ro("input_specs", [](const Program& program) { return program.input_specs(); })
      .def_prop_ro("output_specs", [](const Program& program) { return program.output_specs(); })
      .def("summarize", &Program::summarize)
      .def("describe", &Program::describe);
  m.def(
      "device_for", [](const Arrays& arrays) { return detail::backend_for(arrays).info().name; }, "arrays"_a);
  m.def("is_tracing", &is_tracing);
  m.def("prefer_tf32", &prefer_tf32);
  m.def("is_taping", &detail::Tape::is_on, "Whether a gradient is being taken outside a trace.");
  m.def(
      "trace_shapes",
      [](const std::function<void(const Arrays&)>& function, const Specs& inputs) {
        detail::record([&](const Arrays& traced) { return function(traced), Arrays{}; }, inputs,
                       detail::TraceKind::ShapesOnly);
      },
      "function"_a, "inputs"_a, "Calls `function` on traced arrays, and keeps no program.");
  m.def(
      "compute_constant",
      [](const std::function<Array()>& function) { return detail::compute_constant(function); },
      "function"_a);

  m.def(
      "differentiate",
      [](const ArrayFunction& function, const Arrays& inputs) {
        Differentiated result = differentiate(function, inputs);
        return std::pair(std::move(result.outputs), std::move(result.gradients));
      },
      "function"_a, "inputs"_a);

  nb::class_<GradientTape>(m, "GradientTape")
      .def(nb::init<>())
      .def("start", &GradientTape::start)
      .def("stop", &GradientTape::stop)
      .def("watch", &GradientTape::watch, "array"_a)
      .def("gradients", &GradientTape::gradients, "targets"_a, "seeds"_a, "arrays"_a, "variables"_a);

  m.def("switch_case", &switch_case, "index"_a, "branches"_a);
  m.def("while_loop", &while_loop, "condition"_a, "body"_a, "state"_a);
  m.def(
      "scan",
      [](const std::function<ArraysPair(const Arrays&, const Arrays&)>& body, const Arrays& carry,
         const Arrays& xs, std::optional<std::int64_t> length, bool reverse) {
        const auto step = [&](const Arrays& state, const Arrays& x) {
          auto [next, outputs] = body(state, x);
          return ScanResult{std::move(next), std::move(outputs)};
        };
        ScanResult result = scan(step, carry, xs, length, reverse);
        return ArraysPair(std::move(result.carry), std::move(result.outputs));
      },
      "body"_a, "carry"_a, "xs"_a, "length"_a.none(), "reverse"_a);
  m.def("vectorized_map", &vectorized_map, "function"_a, "xs"_a);
  m.def("with_gradient", &with_gradient, "outputs"_a, "sources"_a, "backward"_a);
  m.def("remat", &remat, "function"_a);
  m.def("host_call", &call_numpy, "name"_a, "function"_a, "inputs"_a, "results"_a);
}

}  // namespace stoker::python
