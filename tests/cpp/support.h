#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>

#include "stoker/stoker.h"

namespace stoker::test {

inline Array floats(const std::vector<float>& values) { return {values, {std::ssize(values)}}; }

inline std::vector<float> values_of(const Array& x) { return x.to_vector<float>(); }

inline Array noise(const Shape& shape, std::uint32_t seed) {
  return random::normal(random::key(seed), shape);
}

inline double largest_difference(const Array& a, const Array& b) {
  return max(abs(astype(a, DType::Float64) - astype(b, DType::Float64))).item<double>();
}

/// The message of the `Exception` that `action` throws.
template <class Exception>
std::string message_of(const auto& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

inline bool contains(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

class WithSettings {
 public:
  explicit WithSettings(const Settings& changes) : before_(settings()) { configure(changes); }
  ~WithSettings() { configure(before_); }
  WithSettings(const WithSettings&) = delete;
  WithSettings& operator=(const WithSettings&) = delete;

 private:
  Settings before_;
};

/// Runs each test on every SIMD target of this machine.
class OnEveryTarget : public testing::TestWithParam<std::string> {
  WithSettings settings_{{.simd = GetParam()}};
};

#define STOKER_ON_EVERY_TARGET(Suite)                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(simd_targets()), \
                           [](const auto& test) { return test.param; })

/// A two-layer classifier, trained as the reference workloads are.
struct Classifier {
  Variables weights;
  Adam optimizer;

  Classifier(std::int64_t inputs, std::int64_t hidden, std::int64_t classes)
      : weights{Variable(noise({inputs, hidden}, 1) * 0.1), Variable(zeros({hidden})),
                Variable(noise({hidden, classes}, 2) * 0.1)},
        optimizer(weights, 0.01F) {}

  Arrays step(const Arrays& batch) const {
    const auto loss = [&] {
      const Array hidden = relu(matmul(batch[0], weights[0].value()) + weights[1].value());
      return mean(sparse_cross_entropy(matmul(hidden, weights[2].value()), batch[1]));
    };
    const auto [value, gradients] = value_and_grad(loss, weights);
    optimizer.apply(gradients);
    return {value};
  }

  ArrayFunction as_function() const {
    return [this](const Arrays& batch) { return step(batch); };
  }
};

/// Rows whose label is the position of the largest of their first `classes` features.
struct LabelledRows {
  std::vector<float> x;
  std::vector<std::int32_t> y;
  Shape shape;

  LabelledRows(std::int64_t rows, std::int64_t width, std::int64_t classes) : shape{rows, width} {
    const Array features = noise(shape, 3);
    x = values_of(features);
    y = argmax(index(features, {Slice{}, Slice{0, classes}}), 1).to_vector<std::int32_t>();
  }

  Feed feed(std::int64_t batch_size) const {
    return {{{{{x.data(), {DType::Float32, shape}}}, DType::Float32},
             {{{y.data(), {DType::Int32, {shape[0]}}}}, DType::Int32}},
            batch_size,
            Shuffle::Rows,
            7};
  }
};

}  // namespace stoker::test
