#include "gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "array/embedder.h"

namespace stoker::python {
namespace {

std::atomic<int> threads_at_work{0};

void* begin_long_work() {
  ++threads_at_work;
  // Late in the exit, every thread is said to hold the lock.
  return Py_IsInitialized() != 0 && PyGILState_Check() != 0 ? static_cast<void*>(PyEval_SaveThread())
                                                            : &threads_at_work;
}

void end_long_work(void* token) {
  --threads_at_work;
  if (token != &threads_at_work)
    calling_python([&] { PyEval_RestoreThread(static_cast<PyThreadState*>(token)); });
}

/// The caller holds the lock, so no more work begins. Work that itself needs the lock would never end.
void wait_for_work() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (threads_at_work > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace

void sleep_forever() {
  while (true) pause();
}

void share_the_gil() {
  detail::embedder().begin_long_work = begin_long_work;
  detail::embedder().end_long_work = end_long_work;
  // A child would inherit the engine's locks from threads that it does not have.
  pthread_atfork([] { PyGILState_Check() != 0 ? wait_for_work() : void(); }, nullptr,
                 [] { threads_at_work = 0; });
  Py_AtExit(wait_for_work);
}

}  // namespace stoker::python
