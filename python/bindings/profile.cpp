#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <bit>
#include <optional>

#include "array/embedder.h"
#include "backends/registry.h"
#include "bindings.h"
#include "runtime/cores.h"
#include "runtime/profile_session.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;
using runtime::Activity;
using runtime::ProfileRow;

struct PythonSpan {
  runtime::Site site;
  std::optional<runtime::Span> span;
};

/// What TensorBoard's files frame their records with.
std::uint32_t masked_crc32c(const nb::bytes& data) {
  static constexpr auto kTable = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t i = 0; i < table.size(); ++i) {
      table[i] = i;
      for (int bit = 0; bit < 8; ++bit) table[i] = (table[i] >> 1) ^ ((table[i] & 1) * 0x82F63B78);
    }
    return table;
  }();
  std::uint32_t crc = ~0U;
  for (const char byte : std::string_view(data.c_str(), data.size()))
    crc = kTable[(crc ^ byte) & 0xFF] ^ (crc >> 8);
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

void bind_record(nb::module_& m) {
  nb::class_<runtime::Work>(m, "Work")
      .def_ro("layer", &runtime::Work::layer)
      .def_ro("is_backward", &runtime::Work::is_backward)
      .def_ro("flops", &runtime::Work::flops)
      .def_ro("bytes", &runtime::Work::bytes);
  nb::class_<runtime::ProfileSite>(m, "ProfileSite")
      .def_ro("activity", &runtime::ProfileSite::activity)
      .def_ro("name", &runtime::ProfileSite::name)
      .def_ro("work", &runtime::ProfileSite::work);
  nb::class_<ProfileRow>(m, "ProfileRow")
      .def_ro("name", &ProfileRow::name)
      .def_prop_ro("is_device", [](const ProfileRow& row) { return row.kind == ProfileRow::Kind::Device; })
      .def_prop_ro("is_helper", [](const ProfileRow& row) { return row.kind == ProfileRow::Kind::Helper; })
      .def_ro("thread_id", &ProfileRow::thread_id)
      .def_prop_ro("totals",
                   [](const ProfileRow& row) {
                     std::vector<std::tuple<double, double, double, std::optional<double>>> totals;
                     for (const auto& total : row.totals)
                       totals.emplace_back(total.seconds, total.wall_seconds, total.runs, total.flops);
                     return totals;
                   })
      .def_prop_ro("intervals",
                   [](const ProfileRow& row) {
                     std::vector<std::tuple<std::int64_t, std::int64_t, int>> intervals;
                     for (const auto& interval : row.intervals)
                       intervals.emplace_back(interval.start, interval.end, interval.site);
                     return intervals;
                   })
      .def_prop_ro("window", [](const ProfileRow&) { return 1 << ProfileRow::kWindowBits; })
      .def_ro("stride", &ProfileRow::stride)
      .def_ro("bins", &ProfileRow::bins)
      .def_ro("bin_bits", &ProfileRow::bin_bits);
  nb::class_<runtime::ProfileRecord>(m, "ProfileRecord")
      .def_ro("nanoseconds", &runtime::ProfileRecord::nanoseconds)
      .def_ro("sites", &runtime::ProfileRecord::sites)
      .def_ro("rows", &runtime::ProfileRecord::rows);
}

}  // namespace

void bind_profile(nb::module_& m) {
  nb::enum_<Activity>(m, "Activity")
      .value("COMPUTE", Activity::Compute)
      .value("INPUT", Activity::Input)
      .value("COPY", Activity::Copy)
      .value("PYTHON", Activity::Python)
      .value("COMPILE", Activity::Compile)
      .value("WAIT", Activity::Wait)
      .value("AWAIT", Activity::Await);
  nb::class_<PythonSpan>(m, "Span")
      .def(
          "__init__",
          [](PythonSpan* self, Activity activity, std::string name) {
            new (self) PythonSpan{{activity, std::move(name)}};
          },
          "activity"_a, "name"_a)
      .def("__enter__", [](PythonSpan& self) { self.span.emplace(self.site); })
      .def("__exit__", [](PythonSpan& self, const nb::args&) { self.span.reset(); });
  bind_record(m);
  m.def("begin_profile", &runtime::begin_profile);
  m.def("end_profile", [] {
    const detail::LongWork waiting;
    runtime::flush_device_times();
    return runtime::end_profile();
  });
  m.def("measure_cpu_peak", &runtime::measure_cpu_peak);
  m.def("usable_cores", &runtime::usable_cores);
  m.def("masked_crc32c", &masked_crc32c, "data"_a);
}

}  // namespace stoker::python
