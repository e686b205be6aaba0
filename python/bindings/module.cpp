#include "bindings.h"

NB_MODULE(_core, m) {
  using namespace stoker::python;  // NOLINT(google-build-using-namespace)
  m.doc() = "The engine. Private: use the names in `stoker`.";
  // Models are often still alive when the interpreter exits.
  nb::set_leak_warnings(false);
  bind_errors(m);
  bind_runtime(m);
  bind_devices(m);
  bind_streams(m);
  bind_array(m);
  bind_ops(m.def_submodule("ops", "NumPy-style functions."));
  bind_random(m.def_submodule("random", "Random numbers as pure functions of a key."));
  bind_parts(m.def_submodule("parts", "What the Keras adapter builds its operations from."));
  bind_replicas(m);
  bind_programs(m);
  bind_step_loop(m);
  bind_step_thread(m);
  bind_kernels(m);
  bind_exchange(m);
  bind_profile(m);
  bind_serving(m.def_submodule("serving", "Exported models."));
}
