// The Python extension, an area per file.
#pragma once

#include <nanobind/nanobind.h>

namespace stoker::python {

namespace nb = nanobind;

void bind_errors(nb::module_& m);
void bind_array(nb::module_& m);
void bind_ops(nb::module_ ops);
void bind_random(nb::module_ random);
void bind_parts(nb::module_ parts);
void bind_programs(nb::module_& m);
void bind_step_loop(nb::module_& m);
void bind_step_thread(nb::module_& m);
void bind_kernels(nb::module_& m);
void bind_exchange(nb::module_& m);
void bind_runtime(nb::module_& m);
void bind_devices(nb::module_& m);
void bind_streams(nb::module_& m);
void bind_replicas(nb::module_& m);
void bind_profile(nb::module_& m);
void bind_serving(nb::module_ m);

}  // namespace stoker::python
