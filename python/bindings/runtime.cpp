// Settings, and what the engine needs from the interpreter.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "array/embedder.h"
#include "bindings.h"
#include "docstrings.h"
#include "gil.h"
#include "graph/text.h"
#include "runtime/environment.h"
#include "runtime/shared_library.h"
#include "stoker/settings.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;

nb::handle origin_source;

ir::Origin current_origin() {
  if (!origin_source.is_valid()) return {};
  auto [layer, source] = nb::cast<std::pair<std::string, std::string>>(calling_python(origin_source));
  return {std::move(layer), std::move(source)};
}

/// The engine may warn without the GIL and under its own locks, so the interpreter does it later.
void queue_warning(const std::string& message) {
  const auto emit = [](void* queued) {
    const std::unique_ptr<std::string> words(static_cast<std::string*>(queued));
    const nb::object warnings = nb::steal(PyImport_ImportModule("stoker._arrays.warnings"));
    return warnings.is_valid()
               ? PyErr_WarnEx(nb::getattr(warnings, "PerformanceWarning").ptr(), words->c_str(), 1)
               : -1;
  };
  auto words = std::make_unique<std::string>(message);
  if (Py_AddPendingCall(emit, words.get()) == 0) std::ignore = words.release();
}

}  // namespace

void bind_runtime(nb::module_& m) {
  detail::embedder().current_origin = current_origin;
  share_the_gil();
  m.def(
      "set_origin_source",
      [](nb::callable source) {
        origin_source.dec_ref();
        origin_source = source.release();
      },
      "source"_a, "`source()` gives the layer and the line that the operation being traced came from.");

  runtime::set_warning_handler(queue_warning);
  m.def(
      "set_package_folders",
      [](std::vector<std::string> folders) { runtime::package_folders() = std::move(folders); }, "folders"_a);

  using Words = std::optional<std::string>;
  m.def(
      "configure",
      [](Words device, std::optional<int> threads, Words simd, Words memory_limit, std::optional<bool> tf32,
         std::optional<int> intra, std::optional<int> inter) {
        configure({std::move(device), threads, std::move(simd), std::move(memory_limit), tf32, intra, inter});
      },
      "device"_a.none(), "threads"_a.none(), "simd"_a.none(), "memory_limit"_a.none(), "tf32"_a.none(),
      "intra_op_threads"_a.none(), "inter_op_threads"_a.none());
  nb::class_<Settings>(m, "Settings", doc("Settings"))
      .def_prop_ro("device", [](const Settings& s) { return s.device.value(); })
      .def_prop_ro("threads", [](const Settings& s) { return s.threads.value(); })
      .def_prop_ro("intra_op_threads", [](const Settings& s) { return s.intra_op_threads.value(); })
      .def_prop_ro("inter_op_threads", [](const Settings& s) { return s.inter_op_threads.value(); })
      .def_prop_ro("simd", [](const Settings& s) { return s.simd.value(); })
      .def_prop_ro("memory_limit", [](const Settings& s) { return s.memory_limit.value(); })
      .def_prop_ro("tf32", [](const Settings& s) { return s.tf32; })
      .def("__repr__", [](const Settings& s) {
        return text("Settings(device='", s.device.value(), "', threads=", s.threads.value(),
                    ", intra_op_threads=", s.intra_op_threads.value(),
                    ", inter_op_threads=", s.inter_op_threads.value(), ", simd='", s.simd.value(),
                    "', memory_limit='", s.memory_limit.value(), "', tf32=",
                    !s.tf32   ? "None"
                    : *s.tf32 ? "True"
                              : "False",
                    ")");
      });
  m.def("reset_tf32", &reset_tf32);
  m.def("settings", &settings, doc("settings"));
  m.def("simd_targets", &simd_targets, doc("simd_targets"));
}

}  // namespace stoker::python
