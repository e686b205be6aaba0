// Work over several devices, threads and ranks.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "array/embedder.h"
#include "backends/collectives/job.h"
#include "bindings.h"
#include "callback.h"
#include "numpy.h"
#include "runtime/thread_pool.h"
#include "stoker/matmul_batches.h"
#include "stoker/replicas.h"

namespace stoker::python {

using nb::literals::operator""_a;

void bind_replicas(nb::module_& m) {
  nb::class_<Replicas>(m, "Replicas")
      .def(nb::init<const std::vector<std::string>&>(), "devices"_a)
      .def_static("across_ranks", &Replicas::across_ranks, "device"_a, "has_own_data"_a);
  m.def(
      "with_own_team",
      [](int threads, const nb::callable& work) {
        const runtime::OwnTeam team(threads);
        return work();
      },
      "threads"_a, "work"_a);
  m.def(
      "matmul_batches",
      [](nb::handle a, nb::handle b, nb::handle out, std::vector<std::string> devices,
         std::function<void(double)> on_progress) {
        return matmul_batches(view_of(a), view_of(b), view_of(out),
                              {std::move(devices), std::move(on_progress)});
      },
      "a"_a, "b"_a, "out"_a, "devices"_a, "on_progress"_a);

  m.def(
      "job_place", [] { return std::pair(runtime::job_place().rank, runtime::job_place().ranks); },
      "This process's rank, and how many there are.");
  m.def("join_job", [] {
    const detail::LongWork waiting;
    collectives::Job::join();
  });
  m.def(
      "wish_ranks_to_stop",
      [](bool wishes) {
        if (auto* job = collectives::Job::join()) job->wish_to_stop(wishes);
      },
      "wishes"_a);
  m.def("ranks_must_stop", [] {
    auto* job = collectives::Job::join();
    return job != nullptr && job->take_stop();
  });
  m.def("pass_on_save", [] {
    const detail::LongWork waiting;
    if (auto* job = collectives::Job::join()) job->pass_on_save();
  });
  m.def(
      "take_from_first_rank",
      [](std::vector<std::int64_t> numbers) {
        const detail::LongWork waiting;
        if (auto* job = collectives::Job::join()) {
          job->agree({2 * numbers.size()});
          job->take_from_first(numbers.data(), numbers.size() * sizeof(std::int64_t));
        }
        return numbers;
      },
      "numbers"_a);
}

}  // namespace stoker::python
