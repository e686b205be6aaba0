#include "gil.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "array/embedder.h"
#include "runtime/interruption.h"

namespace stoker::python {
namespace {

std::atomic<int> threads_at_work{0};

bool holds_the_lock() {
#ifdef Py_LIMITED_API
  return PyThreadState_GetDict() != nullptr;  // since 3.12, only the holder has a current state
#else
  return PyGILState_Check() != 0;
#endif
}

void* begin_long_work() {
  ++threads_at_work;
  // Late in the exit, every thread is said to hold the lock.
  return Py_IsInitialized() != 0 && holds_the_lock() ? static_cast<void*>(PyEval_SaveThread())
                                                     : &threads_at_work;
}

void end_long_work(void* token) {
  --threads_at_work;
  if (token != &threads_at_work)
    calling_python([&] { PyEval_RestoreThread(static_cast<PyThreadState*>(token)); });
}

/// Runs Python's signal handlers, which only its main thread does, and throws what they raise.
void answer_signals() {
  if (Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) return;
  const HoldGil gil;
  if (calling_python(PyErr_CheckSignals) != 0) throw nanobind::python_error();
}

/// The caller holds the lock, so no more work begins. Work that itself needs the lock would never end.
void wait_for_work() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (threads_at_work > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

/// That of the C++ library which other extensions share. A wheel's extension has a private copy.
auto* shared_set_terminate() {
  void* library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return &std::set_terminate;
  return reinterpret_cast<decltype(&std::set_terminate)>(dlsym(library, "_ZSt13set_terminatePFvvE"));
}

/// Other libraries' frames, such as optree's under Keras, abort the process when a daemon thread is unwound.
void outlast_daemon_threads() {
  static const std::thread::id exiting = std::this_thread::get_id();
  static const std::terminate_handler usual = shared_set_terminate()([] {
    if (Py_IsInitialized() == 0 && std::this_thread::get_id() != exiting) sleep_forever();
    usual();
    std::abort();
  });
}

}  // namespace

void sleep_forever() {
  while (true) pause();
}

void share_the_gil() {
  detail::embedder().begin_long_work = begin_long_work;
  detail::embedder().end_long_work = end_long_work;
  runtime::InterruptionScope::default_check() = answer_signals;
  // A child would inherit the engine's locks from threads that it does not have.
  pthread_atfork([] { holds_the_lock() ? wait_for_work() : void(); }, nullptr, [] { threads_at_work = 0; });
  Py_AtExit(wait_for_work);
  nanobind::module_::import_("atexit").attr("register")(nanobind::cpp_function(outlast_daemon_threads));
}

}  // namespace stoker::python
