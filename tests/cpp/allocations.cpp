#include <atomic>
#include <cstdlib>

#include "support.h"

namespace {
std::atomic<int> allocations{0};
}

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace stoker::test {

TEST(StepLoop, AllocatesNothingPerStep) {
  const LabelledRows data(3200, 784, 10);
  const Classifier model(784, 128, 10);
  StepLoop loop(data.feed(32), model.as_function());
  const auto allocations_in = [&](int steps) {
    const int before = allocations;
    EXPECT_EQ(loop.run(steps), steps);
    return allocations - before;
  };
  EXPECT_GT(allocations_in(1), 0);
  EXPECT_EQ(allocations_in(1), allocations_in(50));
}

}  // namespace stoker::test
