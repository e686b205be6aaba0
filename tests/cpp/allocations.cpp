#include <atomic>
#include <cstdlib>

#include "served.h"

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

TEST(Serve, AllocatesNothingForSizesThatItHasSeen) {
  ServedModel model(stored_model());
  const StoredBatch small(1, 4);
  const StoredBatch large(40, 9);
  std::vector<float> shares(large.labels.size() * StoredBatch::kClasses);
  std::array output{tensor_of(std::span(shares))};
  const auto allocations_in_a_round = [&] {
    const int before = allocations;
    for (const StoredBatch* batch : {&small, &large}) {
      model.predict(batch->inputs(), output);
      model.train_step(batch->tensors);
    }
    return allocations - before;
  };
  EXPECT_GT(allocations_in_a_round(), 0);
  EXPECT_EQ(allocations_in_a_round(), 0);
}

}  // namespace stoker::test
