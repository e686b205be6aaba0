// Runs a program on another thread while Python prepares its next input. The input code keeps the
// caller's thread, and the program starts without waiting for the GIL.

#include <atomic>
#include <condition_variable>
#include <future>
#include <thread>

#include "array/embedder.h"
#include "array/state.h"
#include "callback.h"
#include "convert.h"
#include "runtime/interruption.h"
#include "runtime/profile.h"
#include "stoker/error.h"
#include "stoker/program.h"

namespace stoker::python {
namespace {

const runtime::Site kStep{runtime::Activity::Await, "the step"};

using nb::literals::operator""_a;

class StepThread {
 public:
  Arrays run(const Program& program, const Arrays& inputs, const std::function<void()>& meanwhile) {
    std::atomic<bool> is_cancelled = false;
    std::packaged_task<Arrays()> task([&] {
      const runtime::InterruptionScope scope([&] {
        if (is_cancelled) throw Error("the step was interrupted");
      });
      return program(inputs);
    });
    std::future<Arrays> outputs = task.get_future();
    {
      const std::scoped_lock lock(mutex_);
      task_ = std::move(task);
    }
    posted_.notify_one();
    const auto* outer = detail::VariableState::before_lock();
    // Input code that uses the model must see the step's result, as it would with no second thread.
    const std::function<void()> wait = [&, outer] {
      if (outer != nullptr) (*outer)();
      while (!has_ended(outputs)) runtime::InterruptionScope::check();
    };
    detail::VariableState::before_lock() = &wait;
    std::exception_ptr failure;
    try {
      meanwhile();
    } catch (const nb::python_error& error) {
      failure = std::current_exception();
      is_cancelled = !error.matches(PyExc_Exception);  // Ctrl-C, as opposed to a fault in the next batch
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    detail::VariableState::before_lock() = outer;
    while (!has_ended(outputs)) {
      try {
        runtime::InterruptionScope::check();
      } catch (const std::exception&) {
        failure = std::current_exception();
        is_cancelled = true;
      }
    }
    if (failure) std::rethrow_exception(failure);
    return outputs.get();
  }

 private:
  static bool has_ended(const std::future<Arrays>& outputs) {
    if (outputs.wait_for(std::chrono::seconds(0)) == std::future_status::ready) return true;
    const detail::LongWork waiting;
    const runtime::Span span(kStep);
    return outputs.wait_for(runtime::kInterruptionPeriod) == std::future_status::ready;
  }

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

void bind_step_thread(nb::module_& m) {
  nb::class_<StepThread>(m, "StepThread")
      .def(nb::init<>())
      .def("run", &StepThread::run, "program"_a, "inputs"_a, "meanwhile"_a,
           "The program's outputs. `meanwhile` is called on this thread while it runs.");
  m.def(
      "run_interruptibly",
      [](const std::function<void()>& work, const std::function<void()>& check) {
        const runtime::InterruptionScope scope(check);
        work();
      },
      "work"_a, "check"_a,
      "For a thread that signals do not reach. A long while_loop in `work` calls `check`, which raises to "
      "end it.");
}

}  // namespace stoker::python
