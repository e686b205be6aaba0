// Runs a program on another thread while Python prepares its next input. The input code keeps the
// caller's thread, and the program starts without waiting for the GIL.

#include <condition_variable>
#include <future>
#include <thread>

#include "array/embedder.h"
#include "callback.h"
#include "convert.h"
#include "runtime/profile.h"
#include "stoker/program.h"

namespace stoker::python {
namespace {

const runtime::Site kStep{runtime::Activity::Await, "the step"};

using nb::literals::operator""_a;

class Sidecar {
 public:
  Arrays run(const Program& program, const Arrays& inputs, const std::function<void()>& meanwhile) {
    std::packaged_task<Arrays()> task([&] { return program(inputs); });
    std::future<Arrays> outputs = task.get_future();
    {
      const std::scoped_lock lock(mutex_);
      task_ = std::move(task);
    }
    posted_.notify_one();
    std::exception_ptr interruption;
    try {
      meanwhile();
    } catch (const std::exception&) {
      interruption = std::current_exception();
    }
    {
      const detail::LongWork waiting;
      const runtime::Span span(kStep);
      outputs.wait();
    }
    if (interruption) std::rethrow_exception(interruption);
    return outputs.get();
  }

 private:
  void serve(const std::stop_token& stop) {
    runtime::name_this_thread("step thread");
    std::unique_lock lock(mutex_);
    while (posted_.wait(lock, stop, [this] { return task_.valid(); })) std::exchange(task_, {})();
  }

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::packaged_task<Arrays()> task_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace

void bind_sidecar(nb::module_& m) {
  nb::class_<Sidecar>(m, "Sidecar")
      .def(nb::init<>())
      .def("run", &Sidecar::run, "program"_a, "inputs"_a, "meanwhile"_a,
           "The program's outputs. `meanwhile` is called on this thread while it runs.");
}

}  // namespace stoker::python
