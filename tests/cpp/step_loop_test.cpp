#include <map>
#include <numeric>

#include "runtime/permutation.h"
#include "support.h"

namespace stoker::test {
namespace {

using Order = std::vector<std::int64_t>;

Order counting(std::int64_t size) {
  Order order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order permuted(std::int64_t size, std::uint64_t epoch) {
  Order order(size);
  runtime::Permutation(size, 1, epoch).fill(0, order);
  return order;
}

TEST(Permutation, HoldsEveryPositionOnce) {
  for (const std::int64_t size : {1, 2, 3, 15, 16, 17, 1000, 60001}) {
    Order order = permuted(size, 0);
    std::ranges::sort(order);
    EXPECT_EQ(order, counting(size));
  }
}

TEST(Permutation, MakesEveryOrderEquallyLikely) {
  constexpr int kExpected = 200;
  std::map<Order, int> counts;
  for (int epoch = 0; epoch < 120 * kExpected; ++epoch) ++counts[permuted(5, epoch)];
  double chi_squared = 0;
  for (const auto& [order, count] : counts)
    chi_squared += static_cast<double>((count - kExpected) * (count - kExpected)) / kExpected;
  EXPECT_EQ(counts.size(), 120U);
  EXPECT_LT(chi_squared, 185);  // exceeded once in 10,000, with 119 degrees of freedom
}

TEST(Permutation, MixesSortedRowsIntoEveryBatch) {
  // Ten classes, sorted: a batch of 32 should then hold 10 (1 - 0.9^32) = 9.66 of them on average.
  const Order order = permuted(60000, 3);
  double classes = 0;
  for (auto batch = order.begin(); batch != order.end(); batch += 32) {
    classes += std::popcount(std::accumulate(
        batch, batch + 32, 0U, [](unsigned seen, std::int64_t row) { return seen | 1U << (row / 6000); }));
  }
  EXPECT_NEAR(classes / 1875, 9.657, 0.05);
}

Order rows_seen(Shuffle shuffle, std::uint64_t epoch) {
  const Order rows = counting(10);
  StepLoop loop({{{{{rows.data(), {DType::Int64, {10}}}}, DType::Int64}}, 4, shuffle, 1},
                [](const Arrays& batch) { return batch; });
  Order seen(10);
  loop.join_outputs_into({seen.data()});
  loop.start_epoch(epoch);
  EXPECT_EQ(loop.run(1), 1);
  EXPECT_EQ(loop.run(), 2);
  EXPECT_EQ(loop.run(), 0);
  EXPECT_EQ(loop.outputs()[0].shape(), Shape{2});
  return seen;
}

TEST(StepLoop, VisitsEveryRowOnceInAnOrderThatTheEpochDecides) {
  EXPECT_EQ(rows_seen(Shuffle::None, 5), counting(10));
  EXPECT_EQ(rows_seen(Shuffle::Rows, 5), permuted(10, 5));
  EXPECT_NE(rows_seen(Shuffle::Rows, 5), rows_seen(Shuffle::Rows, 6));
  const Order within = rows_seen(Shuffle::WithinBatches, 5);
  EXPECT_NE(within, counting(10));
  for (std::int64_t i = 0; i < 10; ++i) EXPECT_EQ(within[i] / 4, i / 4);
}

TEST(StepLoop, ReadsStridedAndSwappedPartsSideBySide) {
  const std::vector<double> transposed{1, 2, 3, 10, 20, 30};
  const std::vector<std::uint8_t> big_endian{1, 0, 0, 2, 0, 3};
  const Column column{{{transposed.data(), {DType::Float64, {3, 2}}, {8, 24}},
                       {big_endian.data(), {DType::UInt16, {3, 1}}, {}, true}}};
  StepLoop loop({{column}, 3}, [](const Arrays& batch) { return batch; });
  loop.run();
  EXPECT_EQ(values_of(loop.outputs()[0]), (std::vector<float>{1, 10, 256, 2, 20, 2, 3, 30, 3}));
}

TEST(StepLoop, LearnsTheSameBitsOnAnyNumberOfThreads) {
  const LabelledRows data(650, 600, 3);
  std::vector<std::vector<float>> learned;
  for (const int threads : {1, 2, 5}) {
    const WithSettings settings({.threads = threads});
    const Classifier model(600, 70, 3);
    StepLoop loop(data.feed(32), model.as_function());
    for (int epoch = 0; epoch < 3; ++epoch) loop.start_epoch(epoch), loop.run();
    EXPECT_LT(loop.outputs()[0].item<float>(), 0.2);
    learned.push_back(values_of(model.weights[0].value()));
  }
  EXPECT_EQ(learned[0], learned[1]);
  EXPECT_EQ(learned[0], learned[2]);
}

TEST(StepLoop, NamesTheRowOfABadLabelAndKeepsTheLastWholeStep) {
  LabelledRows data(200, 600, 3);
  const Classifier clean(600, 70, 3);
  const Classifier stopped(600, 70, 3);
  StepLoop loop(data.feed(32), stopped.as_function());
  data.y[123] = 3;
  EXPECT_TRUE(contains(message_of<OutOfRangeError>([&] { loop.run(); }),
                       "label 3 in row 123 is out of range: it must be from 0 to 2"));
  StepLoop(data.feed(32), clean.as_function()).run(loop.position());
  for (std::size_t i = 0; i < clean.weights.size(); ++i)
    EXPECT_EQ(values_of(clean.weights[i].value()), values_of(stopped.weights[i].value()));
}

TEST(StepLoop, StopsAfterOneStepWhenTimeIsUp) {
  const LabelledRows data(100, 4, 2);
  EXPECT_EQ(StepLoop(data.feed(30), [](const Arrays&) { return Arrays{}; }).run(1000, 0), 1);
}

TEST(StepLoop, RefusesBadFeeds) {
  const auto complaint = [](const Feed& feed) {
    return message_of<ValueError>([&] { StepLoop(feed, [](const Arrays& x) { return x; }); });
  };
  const LabelledRows data(10, 4, 2);
  Feed uneven = data.feed(2);
  uneven.columns[1].parts[0].spec.shape = {9};
  EXPECT_TRUE(contains(complaint(uneven), "one has 10 rows and another 9"));
  EXPECT_TRUE(contains(complaint(data.feed(0)), "batch_size is 0"));
  EXPECT_TRUE(contains(complaint({{{{{nullptr, {DType::Float32, {0, 3}}}}}}}), "no rows"));
}

TEST(Sgd, FollowsItsFormulaAndItsLearningRate) {
  const Variable weight(floats({1}));
  const Sgd optimizer({weight}, 0.5F, 0.5);
  const auto step = compile([&](const Arrays& gradient) { return optimizer.apply(gradient), Arrays{}; });
  step({floats({2})});
  optimizer.learning_rate().assign(full({}, 0.25));
  step({floats({4})});
  EXPECT_EQ(weight.value().item<float>(), 1 - 1 - (1 + 0.5));
}

}  // namespace
}  // namespace stoker::test
