// What the compiler makes of typical graphs.
#include "array/program_state.h"
#include "support.h"

namespace stoker::test {
namespace {

const compiler::Plan& plan_of(const Program& program) { return detail::ProgramState::of(program).plan(); }

TEST(Plan, FusesAnOptimizerIntoTheProductOfItsGradient) {
  const Classifier model(784, 128, 10);
  const Program step(model.as_function(), {{DType::Float32, {32, 784}}, {DType::Int32, {32}}});
  const compiler::Plan& plan = plan_of(step);
  const auto writes_first_weights = [](const compiler::Kernel& kernel) {
    return kernel.writes()[0].spec.size() == std::int64_t{784} * 128;
  };
  ASSERT_EQ(std::ranges::count_if(plan.kernels, writes_first_weights), 1) << step.describe();
  const compiler::Kernel& update = *std::ranges::find_if(plan.kernels, writes_first_weights);
  EXPECT_TRUE(update.node && update.node->op == ir::Op::Matmul);
  EXPECT_EQ(update.writes().size(), 3U);  // the weights and both moments
  EXPECT_LT(plan.arena_bytes, 64 << 10) << "the gradient must never be stored";
}

TEST(Plan, FusesAChainIntoOneKernelWithNoTemporaries) {
  const Program program(
      [](const Arrays& x) { return Arrays{tanh(reshape(transpose(x[0]) * 2, {-1}) + 1) / 3}; },
      {{DType::Float32, {50, 60}}});
  EXPECT_EQ(plan_of(program).kernels.size(), 1U);
  EXPECT_EQ(plan_of(program).arena_bytes, 0);
}

TEST(Plan, SharesEqualWorkAndDropsUnusedWork) {
  const auto function = [](const Arrays& x) {
    argsort(x[0]);
    return Arrays{sum(x[0]) + sum(x[0])};
  };
  EXPECT_EQ(Program(function, {{DType::Float32, {100}}}).describe(),
            "reduce -> float32(1, 1, 1)\n[add] -> float32()\n");
}

TEST(Plan, ReusesTheMemoryOfDeadArrays) {
  const Array weights = noise({64, 64}, 0);
  const auto layers = [&](const Arrays& x) {
    Array h = x[0];
    for (int i = 0; i < 20; ++i) h = tanh(matmul(h, weights));
    return Arrays{h};
  };
  EXPECT_EQ(plan_of(Program(layers, {{DType::Float32, {64, 64}}})).arena_bytes, 2 * 64 * 64 * 4);
}

TEST(Plan, TakesTenThousandLayersAndTheirGradient) {
  const Variable weights(eye(2, 2));
  const auto loss = [&] {
    Array h = ones({1, 2});
    for (int i = 0; i < 10000; ++i) h = relu(matmul(h, weights.value()));
    return sum(h);
  };
  const auto [value, gradients] = value_and_grad(loss, {weights});
  EXPECT_EQ(value.item<float>(), 2);
  EXPECT_EQ(values_of(gradients[0]), std::vector<float>(4, 10000));
}

}  // namespace
}  // namespace stoker::test
