// Work on many threads at once, for ThreadSanitizer to watch.
#include <future>

#include "runtime/profile_session.h"
#include "runtime/thread_pool.h"
#include "served.h"

namespace stoker::test {
namespace {

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::future<void>> threads;
  for (int i = 0; i < count; ++i) threads.push_back(std::async(std::launch::async, work, i));
  for (std::future<void>& thread : threads) thread.get();
}

std::vector<float> trained_weights() {
  const LabelledRows rows(100, 600, 4);
  const Classifier model(600, 64, 4);
  StepLoop(rows.feed(32), model.as_function()).run();
  return values_of(model.weights[0].value());
}

TEST(Races, ThreadsSeeEachOthersWritesAfterABarrier) {
  on_threads(3, [](int) {
    for (int turn = 0; turn < 200; ++turn) {
      std::array<int, 5> written{};
      runtime::run_team(2 + turn % 4, [&](const runtime::TeamMember& me) {
        written[me.index()] = turn;
        me.barrier();
        EXPECT_EQ(written[(me.index() + 1) % me.team_size()], turn);
      });
    }
  });
}

TEST(Races, AServedModelAnswersWhileItTrains) {
  ServedModel model(stored_model());
  on_threads(3, [&](int thread) {
    const StoredBatch batch(2, 3);
    for (int turn = 0; turn < 5; ++turn) {
      if (thread == 0) model.train_step(batch.tensors);
      const std::vector<float> shares = batch.predicted_by(model);
      EXPECT_NEAR(shares[0] + shares[1] + shares[2], 1, 1e-5);
    }
  });
}

TEST(Races, ModelsTrainSideBySideUnderAProfile) {
  const WithSettings five({.threads = 5});
  const std::vector<float> expected = trained_weights();
  runtime::begin_profile();
  on_threads(3, [&](int number) {
    std::optional<runtime::OwnTeam> team;
    if (number > 0) team.emplace(2);
    EXPECT_EQ(trained_weights(), expected);
  });
  EXPECT_GT(runtime::end_profile().rows.size(), 3U);
}

TEST(Races, ReadersSeeWholeStepsWhileOneThreadWritesAndAnotherConfigures) {
  const WithSettings three({.threads = 3});
  const Variable up(zeros({1 << 15}));
  const Variable down(zeros({1 << 15}));
  const Program step(
      [&](const Arrays&) { return up.assign(up.value() + 1), down.assign(down.value() - 1), Arrays{}; }, {});
  const Program balance([&](const Arrays&) { return Arrays{max(abs(up.value() + down.value()))}; }, {});
  on_threads(4, [&](int number) {
    for (int turn = 0; turn < 30; ++turn) {
      if (number == 0) step({});
      if (number == 1) configure({.threads = 2 + turn % 3});
      EXPECT_EQ(balance({})[0].item<float>(), 0);
    }
  });
  EXPECT_EQ(max(up.value()).item<float>(), 30);
}

TEST(Races, StreamsShareArraysAndEvents) {
  const DeviceScope device("opencl:0");
  const Array shared = ones({256}) * 3;
  Event made;
  made.record();
  on_threads(3, [&](int) {
    const DeviceScope scope("opencl:0");
    const Stream stream;
    stream.use();
    stream.wait(made);
    Array total = shared;
    for (int turn = 0; turn < 20; ++turn) total = total + shared;
    EXPECT_EQ(values_of(total)[255], 63);
    memory::release();
  });
}

TEST(Races, ReplicasSumTheirGradients) {
  const LabelledRows rows(70, 8, 3);
  const Classifier alone(8, 16, 3);
  const Classifier shared(8, 16, 3);
  const Replicas replicas({"cpu", "opencl:0"});
  StepLoop(rows.feed(16), alone.as_function()).run();
  StepLoop(rows.feed(16), StepLoop::Compiler([&](const auto& batch) {
             return Program(shared.as_function(), batch, replicas);
           }))
      .run();
  EXPECT_LT(largest_difference(alone.weights[0].value(), shared.weights[0].value()), 1e-4);
}

}  // namespace
}  // namespace stoker::test
