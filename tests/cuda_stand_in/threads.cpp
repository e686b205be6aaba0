// A block's threads, as fibers that take turns between barriers.
#include <ucontext.h>

#include <array>
#include <csetjmp>

#include "machine.h"

namespace stand_in {
namespace {

constexpr std::size_t kStackBytes = 128 << 10;

struct Fiber {
  std::unique_ptr<char[]> stack;
  std::jmp_buf resume;
  bool is_at_barrier = false;
};

std::array<Fiber, 1024> fibers;
std::jmp_buf scheduler;
unsigned running = 0;
const std::function<void(unsigned)>* thread_body = nullptr;

// swapcontext makes a system call each time, so it only starts a fiber; longjmp does the rest.
[[gnu::noinline]] void yield(bool is_at_barrier) {
  fibers[running].is_at_barrier = is_at_barrier;
  if (_setjmp(fibers[running].resume) == 0) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    (*thread_body)(running);
    yield(false);
  }
}

[[gnu::noinline]] void run_fiber(unsigned index) {
  running = index;
  if (_setjmp(scheduler) != 0) return;
  Fiber& fiber = fibers[running];
  if (fiber.stack) _longjmp(fiber.resume, 1);
  fiber.stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {fibers[running].stack.get(), 0, kStackBytes};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

}  // namespace

void block_barrier() { yield(true); }

void run_block(unsigned threads, const std::function<void(unsigned)>& thread) {
  thread_body = &thread;
  for (bool backwards = true;; backwards = !backwards) {
    unsigned waiting = 0;
    for (unsigned turn = 0; turn < threads; ++turn) {
      run_fiber(backwards ? threads - 1 - turn : turn);
      waiting += fibers[running].is_at_barrier ? 1 : 0;
    }
    if (waiting == 0) return;
    if (waiting < threads) {
      for (Fiber& fiber : fibers) fiber.stack.reset();
      breach(CUDA_ERROR_LAUNCH_FAILED, "every thread of a block must reach each barrier");
    }
  }
}

}  // namespace stand_in
