#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "array/embedder.h"
#include "array/mixing.h"
#include "backends/registry.h"
#include "bindings.h"
#include "docstrings.h"
#include "graph/text.h"
#include "runtime/disk_cache.h"
#include "stoker/devices.h"
#include "stoker/memory.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;

/// A DeviceScope that ends when it is told to, since Python's objects die at no fixed time.
struct OpenScope {
  std::optional<DeviceScope> scope;
};

void bind_memory(nb::module_& m) {
  nb::class_<memory::Stats>(m, "MemoryStats", doc("MemoryStats"))
      .def_ro("in_use", &memory::Stats::in_use)
      .def_ro("reserved", &memory::Stats::reserved)
      .def_ro("peak", &memory::Stats::peak)
      .def_ro("limit", &memory::Stats::limit)
      .def("__repr__", [](const memory::Stats& s) {
        return text("MemoryStats(in_use=", byte_size_text(s.in_use),
                    ", reserved=", byte_size_text(s.reserved), ", peak=", byte_size_text(s.peak),
                    ", limit=", byte_size_text(s.limit), ")");
      });
  m.def("memory_stats", &memory::stats, "device"_a);
  m.def("set_memory_limit", &memory::set_limit, "limit"_a, "device"_a);
  m.def("byte_size_text", &byte_size_text, "bytes"_a);
  m.def("release_memory", &memory::release);
}

}  // namespace

void bind_devices(nb::module_& m) {
  nb::class_<DeviceInfo>(m, "Device", doc("Device"))
      .def_ro("name", &DeviceInfo::name)
      .def_ro("model", &DeviceInfo::model)
      .def_ro("is_gpu", &DeviceInfo::is_gpu)
      .def_ro("memory", &DeviceInfo::memory_bytes)
      .def_ro("bus_id", &DeviceInfo::bus_id)
      .def("__str__", [](const DeviceInfo& d) { return d.name; })
      .def("__repr__",
           [](const DeviceInfo& d) {
             return text("<Device ", d.name, ": ", d.model, ", ", byte_size_text(d.memory_bytes), ">");
           })
      .def(
          "__eq__", [](const DeviceInfo& d, nb::handle other) { return d.name == nb::str(other).c_str(); },
          "other"_a.none())
      .def("__hash__", [](const DeviceInfo& d) { return nb::hash(nb::str(d.name.c_str())); });
  m.def("devices", &devices, doc("devices"));
  m.def(
      "device_named", [](std::string_view name) { return runtime::backend_named(name).info().name; },
      "name"_a);
  m.def("is_gpu_available", &is_gpu_available, doc("is_gpu_available"));
  m.def("current_device", &current_device);
  m.def("allow_mixed_devices", &detail::allow_mixed_devices, "is_allowed"_a);
  m.def(
      "synchronize",
      [] {
        const detail::LongWork waiting;
        synchronize();
      },
      doc("synchronize"));

  nb::class_<OpenScope>(m, "DeviceScope")
      .def(
          "__init__",
          [](OpenScope* self, std::string_view device) {
            new (self) OpenScope{std::optional<DeviceScope>(std::in_place, device)};
          },
          "device"_a)
      .def("close", [](OpenScope& self) { self.scope.reset(); });

  nb::class_<Finding>(m, "Finding")
      .def_prop_ro("is_fine", [](const Finding& f) { return f.level == Finding::Level::Fine; })
      .def_prop_ro("is_problem", [](const Finding& f) { return f.level == Finding::Level::Problem; })
      .def_ro("text", &Finding::text)
      .def_ro("remedy", &Finding::remedy);
  m.def("diagnose", &diagnose);
  m.def("cache_folder", &runtime::cache_folder);
  bind_memory(m);
}

}  // namespace stoker::python
