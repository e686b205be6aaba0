// The fused kernels at awkward sizes, against their decompositions in float64.
#include <numeric>

#include "support.h"

namespace stoker::test {
namespace {

using Layer = std::function<Array(const Arrays&)>;

/// The result, and then the gradient of each input.
Arrays with_gradients(const Layer& layer, const Arrays& x) {
  GradientTape tape;
  tape.start();
  for (const Array& input : x) tape.watch(input);
  Arrays results{layer(x)};
  const Array seed = astype(noise(results[0].shape(), 9), x[0].dtype());
  for (const auto& gradient : tape.gradients({results[0]}, {seed}, x, {}))
    results.push_back(gradient.value());
  return results;
}

Arrays both_ways(const Layer& layer, const std::vector<Shape>& shapes, DType dtype) {
  Arrays inputs;
  for (const Shape& shape : shapes) inputs.push_back(astype(noise(shape, inputs.size()) * 0.3, dtype));
  return compile([&](const Arrays& x) { return with_gradients(layer, x); })(inputs);
}

void expect_like_float64(const Layer& layer, const std::vector<Shape>& shapes) {
  const Arrays found = both_ways(layer, shapes, DType::Float32);
  const Arrays exact = both_ways(layer, shapes, DType::Float64);
  for (std::size_t i = 0; i < found.size(); ++i)
    EXPECT_LT(largest_difference(found[i], exact[i]), 1e-5 * max(abs(exact[i])).item<double>()) << i;
}

using Networks = OnEveryTarget;

TEST_P(Networks, Recurrences) {
  for (const std::int64_t batch : {1, 27}) {
    const RecurrenceOptions options{.activation = Activation::Softsign,
                                    .mask = greater(noise({4, batch}, 5), -1),
                                    .dropout = greater(noise({batch, 57}, 6), 0)};
    expect_like_float64(
        [&](const Arrays& x) { return recurrence(Cell::Gru, x[0], x[1], {x[2]}, options)[0]; },
        {{4, batch, 76}, {19, 57}, {batch, 19}});
    expect_like_float64(
        [](const Arrays& x) { return stack(recurrence(Cell::Lstm, x[0], x[1], {x[2], x[3]})); },
        {{3, batch, 64}, {16, 64}, {batch, 16}, {batch, 16}});
  }
}

TEST_P(Networks, Attention) {
  expect_like_float64(
      [](const Arrays& x) { return attention(x[0], x[1], x[2], {.bias = x[3], .is_causal = true}); },
      {{1, 101, 2, 5}, {1, 101, 1, 5}, {1, 101, 1, 3}, {101}});
}

TEST_P(Networks, ConvolutionAndPooling) {
  const auto layer = [](const Arrays& x) {
    const Array depthwise = conv(conv(x[0], x[1], {.strides = {2}, .padding = Padding::Same}), x[2]);
    return average_pool(max_pool(depthwise, {2}, {}), {2}, {.padding = Padding::Same});
  };
  expect_like_float64(layer, {{2, 9, 11, 3}, {3, 2, 3, 17}, {2, 2, 1, 17}});
}

TEST_P(Networks, SparseGradientsBehindMaxPooling) {
  const auto layer = [](const Arrays& x) {
    return max_pool(conv(x[0], x[1], {.padding = Padding::Same}), {2}, {.strides = {2}});
  };
  const std::vector<Shape> shapes{{4, 11, 12, 17}, {3, 2, 17, 19}};
  const Program program([&](const Arrays& x) { return with_gradients(layer, x); },
                        {{DType::Float32, shapes[0]}, {DType::Float32, shapes[1]}});
  EXPECT_PRED2(contains, program.describe(), "sparse_kernel_gradient");
  expect_like_float64(layer, shapes);
}

STOKER_ON_EVERY_TARGET(Networks);

TEST(Windows, AreReadFromTheSeriesAndMustFitIt) {
  std::vector<float> series(10);
  std::iota(series.begin(), series.end(), 0.0F);
  std::vector<std::int64_t> starts{4, 0};
  const HostView view{series.data(), {DType::Float32, {10}}};
  const Feed feed{.columns = {{{view}, DType::Float32, Window{1, 3, 2}}}, .starts = starts};
  const ArrayFunction same = [](const Arrays& batch) { return batch; };
  StepLoop loop(feed, same);
  loop.run();
  EXPECT_EQ(values_of(loop.outputs()[0]), std::vector<float>({5, 7, 9, 1, 3, 5}));
  starts[1] = 5;
  EXPECT_PRED2(contains, message_of<OutOfRangeError>([&] { StepLoop(feed, same).run(); }), "starts at row 5");
}

TEST(SharedMemory, OutlivesItsVariableAndFollowsAKernelsUpdate) {
  const UserKernel twice{.name = "twice",
                         .cpu = [](std::span<void* const> arrays, std::span<const std::int64_t> n) {
                           for (std::int64_t i = 0; i < n[0]; ++i)
                             static_cast<float*>(arrays[1])[i] = 2 * static_cast<float*>(arrays[0])[i];
                         }};
  SharedMemory memory;
  {
    const Variable weights(floats({1, 2, 3}));
    memory = share(weights);
    compile([&](const Arrays&) {
      weights.assign(launch(twice, {weights.value()}, {.results = {weights.spec()}, .arguments = {3}})[0]);
      return Arrays{};
    })({});
  }
  EXPECT_EQ(values_of(borrow(memory)), std::vector<float>({2, 4, 6}));
}

}  // namespace
}  // namespace stoker::test
