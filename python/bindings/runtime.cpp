// Settings, and what the engine needs from the interpreter.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "array/embedder.h"
#include "bindings.h"
#include "stoker/settings.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;

nb::handle origin_source;

ir::Origin current_origin() {
  if (!origin_source.is_valid()) return {};
  auto [layer, source] = nb::cast<std::pair<std::string, std::string>>(origin_source());
  return {std::move(layer), std::move(source)};
}

void* release_gil() { return PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr; }

void acquire_gil(void* thread) { PyEval_RestoreThread(static_cast<PyThreadState*>(thread)); }

}  // namespace

void bind_runtime(nb::module_& m) {
  detail::embedder() = {current_origin, release_gil, acquire_gil};
  m.def(
      "set_origin_source",
      [](nb::callable source) {
        origin_source.dec_ref();
        origin_source = source.release();
      },
      "source"_a, "`source()` gives the layer and the line that the operation being traced came from.");

  m.def(
      "configure",
      [](std::optional<std::string> device, std::optional<int> threads, std::optional<std::string> simd) {
        configure({std::move(device), threads, std::move(simd)});
      },
      "device"_a.none(), "threads"_a.none(), "simd"_a.none());
  nb::class_<Settings>(m, "Settings", "The settings in force.")
      .def_prop_ro("device", [](const Settings& s) { return s.device.value(); })
      .def_prop_ro("threads", [](const Settings& s) { return s.threads.value(); })
      .def_prop_ro("simd", [](const Settings& s) { return s.simd.value(); });
  m.def("settings", &settings, "The settings in force.");
  m.def("devices", &devices, "The names of the devices present.");
  m.def("simd_targets", &simd_targets,
        "The instruction sets that the CPU kernels can use here, widest first.");
}

}  // namespace stoker::python
