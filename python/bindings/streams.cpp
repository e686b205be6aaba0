#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "stoker/streams.h"

namespace stoker::python {

using nb::literals::operator""_a;

void bind_streams(nb::module_& m) {
  nb::class_<Stream> stream(m, "Stream");
  nb::class_<Event>(m, "Event")
      .def(nb::init<bool>(), "is_timed"_a)
      .def("record", &Event::record, "stream"_a)
      .def("is_done", &Event::is_done)
      .def("synchronize", &Event::synchronize)
      .def("seconds_since", &Event::seconds_since, "start"_a);
  stream.def(nb::init<std::string_view>(), "device"_a)
      .def_static("current", &Stream::current, "device"_a)
      .def_static("default_of", &Stream::default_of, "device"_a)
      .def_prop_ro("device", &Stream::device)
      .def_prop_ro("handle", [](const Stream& s) { return reinterpret_cast<std::uintptr_t>(s.handle()); })
      .def("use", &Stream::use)
      .def("is_done", &Stream::is_done)
      .def("synchronize", &Stream::synchronize)
      .def("wait", &Stream::wait, "event"_a)
      .def("is_same", [](const Stream& a, const Stream& b) { return a == b; }, "other"_a);
}

}  // namespace stoker::python
