#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "callback.h"
#include "convert.h"
#include "runtime/permutation.h"
#include "stoker/error.h"
#include "stoker/step_loop.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;

struct SharedCopies {
  DeviceCopies copies = make_device_copies();
};

/// NumPy arrays that stand side by side, the dtype to read them as, their window, and their copies on GPUs.
using ColumnSource =
    std::tuple<std::vector<nb::object>, std::string, std::optional<Window>, std::optional<SharedCopies>>;

/// A step loop that keeps the NumPy arrays that it reads and writes alive.
struct NumpyLoop {
  std::vector<ColumnSource> columns;
  nb::object starts;
  StepLoop loop;
  std::vector<nb::object> joined;
};

Feed make_feed(const std::vector<ColumnSource>& columns, nb::handle starts, Feed feed) {
  if (!starts.is_none()) {
    const HostView view = view_of(starts);
    if (view.spec.dtype != DType::Int64 || !nb::cast<bool>(starts.attr("flags").attr("c_contiguous")))
      throw TypeError("the starts of windows must be a contiguous array of int64");
    feed.starts = {static_cast<const std::int64_t*>(view.data), static_cast<std::size_t>(view.spec.size())};
  }
  for (const auto& [parts, dtype, window, shared] : columns) {
    Column& column = feed.columns.emplace_back(
        Column{{}, dtype_from_name(dtype), window, shared ? shared->copies : nullptr});
    for (const nb::object& part : parts) column.parts.push_back(view_of(part));
  }
  return feed;
}

}  // namespace

void bind_step_loop(nb::module_& m) {
  nb::enum_<Shuffle>(m, "Shuffle")
      .value("NONE", Shuffle::None)
      .value("ROWS", Shuffle::Rows)
      .value("WITHIN_BATCHES", Shuffle::WithinBatches)
      .value("BATCHES", Shuffle::Batches);
  nb::class_<SharedCopies>(m, "DeviceCopies").def(nb::init<>());
  nb::class_<Window>(m, "Window")
      .def(nb::init<std::int64_t, std::optional<std::int64_t>, std::int64_t>(), "offset"_a, "length"_a.none(),
           "step"_a)
      .def_ro("offset", &Window::offset)
      .def_ro("length", &Window::length)
      .def_ro("step", &Window::step)
      .def(
          "__reduce__",
          [](nb::handle w) {
            return nb::make_tuple(w.type(),
                                  nb::make_tuple(w.attr("offset"), w.attr("length"), w.attr("step")));
          },
          nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
  m.def(
      "permutation",
      [](std::int64_t size, std::uint64_t seed, std::uint64_t epoch, std::int64_t first, std::int64_t count) {
        nb::object rows = empty_ndarray({DType::Int64, {count}});
        runtime::Permutation(size, seed, epoch)
            .fill(first, {static_cast<std::int64_t*>(data_of(rows)), static_cast<std::size_t>(count)});
        return rows;
      },
      nb::sig(
          "def permutation(size: int, seed: int, epoch: int, first: int, count: int, /) -> numpy.ndarray"),
      "Part of the order in which a step loop takes shuffled rows.");

  nb::class_<NumpyLoop>(m, "StepLoop")
      .def(
          "__init__",
          [](NumpyLoop* self, const std::vector<ColumnSource>& columns, std::int64_t batch_size,
             Shuffle shuffle, std::uint64_t seed, std::int64_t first_row, nb::handle starts,
             const StepLoop::Compiler& compiler) {
            new (self) NumpyLoop{
                columns, nb::borrow(starts),
                StepLoop(make_feed(columns, starts, {{}, batch_size, shuffle, seed, first_row}), compiler)};
          },
          "columns"_a, "batch_size"_a, "shuffle"_a, "seed"_a, "first_row"_a, "starts"_a.none(), "compiler"_a)
      .def_prop_ro("position", [](const NumpyLoop& self) { return self.loop.position(); })
      .def(
          "start_epoch",
          [](NumpyLoop& self, std::uint64_t epoch, std::int64_t position) {
            self.loop.start_epoch(epoch, position);
          },
          "epoch"_a, "position"_a = 0)
      .def("next_batch", [](NumpyLoop& self) { return self.loop.next_batch(); })
      .def("next_samples", [](NumpyLoop& self) { return self.loop.next_samples(); })
      .def(
          "run",
          [](NumpyLoop& self, std::int64_t steps, double seconds) { return self.loop.run(steps, seconds); },
          "steps"_a, "seconds"_a)
      .def(
          "run_instead", [](NumpyLoop& self, const Program& other) { return self.loop.run_instead(other); },
          "other"_a)
      .def("next_specs", [](const NumpyLoop& self) { return self.loop.next_specs(); })
      .def("outputs", [](const NumpyLoop& self) { return self.loop.outputs(); })
      .def(
          "joined_specs",
          [](const NumpyLoop& self, std::int64_t steps) { return self.loop.joined_specs(steps); }, "steps"_a)
      .def(
          "join_outputs",
          [](NumpyLoop& self) {
            std::vector<nb::object> joined;
            std::vector<void*> destinations;
            for (const ArraySpec& spec : self.loop.joined_specs(self.loop.steps_per_epoch()))
              destinations.push_back(data_of(joined.emplace_back(empty_ndarray(spec))));
            self.loop.join_outputs_into(std::move(destinations));
            return self.joined = std::move(joined);
          },
          nb::sig("def join_outputs(self) -> list[numpy.ndarray]"),
          "Arrays that an epoch's steps will fill with their outputs.");

  m.def(
      "to_log_values",
      [](const Arrays& arrays) {
        std::vector<nb::object> values;
        for (const Array& x : arrays) values.push_back(to_log_value(x));
        return values;
      },
      "arrays"_a, "Scalars as floats, and the rest as NumPy arrays.");
}

}  // namespace stoker::python
