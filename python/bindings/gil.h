// The interpreter's lock, and what keeps threads in the engine safe at a fork and at exit.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

namespace stoker::python {

/// Has the engine let go of the lock during long work. A fork, and the process's exit, wait for that work.
void share_the_gil();

[[noreturn]] void sleep_forever();

/// For code that takes the lock or runs Python. At exit, Python ends a daemon thread there by unwinding it,
/// and destructors would touch objects without the lock. So the thread sleeps instead.
decltype(auto) calling_python(const auto& code) {
  try {
    return code();
  } catch (const abi::__forced_unwind&) {
    sleep_forever();
  }
}

class HoldGil {
 public:
  HoldGil() : state_(calling_python(PyGILState_Ensure)) {}
  ~HoldGil() { PyGILState_Release(state_); }
  HoldGil(const HoldGil&) = delete;
  HoldGil& operator=(const HoldGil&) = delete;

 private:
  PyGILState_STATE state_;
};

}  // namespace stoker::python
