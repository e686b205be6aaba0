#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "convert.h"
#include "stoker/step_loop.h"

namespace stoker::python {
namespace {

using nb::literals::operator""_a;

/// NumPy arrays that stand side by side, and the dtype to read them as.
using ColumnSource = std::pair<std::vector<nb::object>, std::string>;

/// A step loop that keeps the NumPy arrays that it reads and writes alive.
struct NumpyLoop {
  std::vector<ColumnSource> columns;
  StepLoop loop;
  std::vector<nb::object> joined;
};

Feed make_feed(const std::vector<ColumnSource>& columns, Feed feed) {
  for (const auto& [parts, dtype] : columns) {
    Column& column = feed.columns.emplace_back(Column{{}, dtype_from_name(dtype)});
    for (const nb::object& part : parts) column.parts.push_back(view_of(part));
  }
  return feed;
}

nb::object to_log_value(const Array& x) {
  return x.ndim() == 0 && !is_complex(x.dtype()) ? nb::float_(x.item<double>()) : to_ndarray(x);
}

}  // namespace

void bind_step_loop(nb::module_& m) {
  nb::enum_<Shuffle>(m, "Shuffle")
      .value("NONE", Shuffle::None)
      .value("ROWS", Shuffle::Rows)
      .value("WITHIN_BATCHES", Shuffle::WithinBatches);

  nb::class_<NumpyLoop>(m, "StepLoop")
      .def(
          "__init__",
          [](NumpyLoop* self, const std::vector<ColumnSource>& columns, std::int64_t batch_size,
             Shuffle shuffle, std::uint64_t seed, std::int64_t first_row,
             const StepLoop::Compiler& compiler) {
            new (self) NumpyLoop{
                columns, StepLoop(make_feed(columns, {{}, batch_size, shuffle, seed, first_row}), compiler)};
          },
          "columns"_a, "batch_size"_a, "shuffle"_a, "seed"_a, "first_row"_a, "compiler"_a)
      .def_prop_ro("position", [](const NumpyLoop& self) { return self.loop.position(); })
      .def(
          "start_epoch", [](NumpyLoop& self, std::uint64_t epoch) { self.loop.start_epoch(epoch); },
          "epoch"_a)
      .def(
          "run",
          [](NumpyLoop& self, std::int64_t steps, double seconds) { return self.loop.run(steps, seconds); },
          "steps"_a, "seconds"_a)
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
