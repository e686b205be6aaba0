// The stored model of format version 1, and a batch for it.
#pragma once

#include <filesystem>

#include "stoker/serve.hpp"
#include "support.h"

namespace stoker::test {

inline const char* stored_model() { return STOKER_FIXTURES "/model-v1/model.stoker"; }

inline std::filesystem::path scratch_file() {
  const auto* test = testing::UnitTest::GetInstance()->current_test_info();
  return std::filesystem::path(testing::TempDir()) / (std::string("stoker-") + test->name() + ".stoker");
}

/// Its tensors are the model's two inputs, and then the labels.
struct StoredBatch {
  static constexpr std::int64_t kSide = 6, kChannels = 2, kClasses = 3;

  StoredBatch(std::int64_t rows, std::int64_t length)
      : images(values_of(noise({rows, kSide, kSide, kChannels}, 1))),
        tokens(rows * length, 2),
        labels(rows, 1),
        tensors{tensor_of(std::span(images), STOKER_FLOAT32, {rows, kSide, kSide, kChannels}),
                tensor_of(std::span(tokens), STOKER_INT32, {rows, length}),
                tensor_of(std::span(labels), STOKER_INT32, {rows})} {}
  StoredBatch(const StoredBatch&) = delete;
  StoredBatch& operator=(const StoredBatch&) = delete;

  std::span<const stoker_tensor> inputs() const { return std::span(tensors).first(2); }

  std::vector<float> predicted_by(const ServedModel& model) const {
    std::vector<float> shares(labels.size() * kClasses);
    std::array output{tensor_of(std::span(shares))};
    model.predict(inputs(), output);
    return shares;
  }

  std::vector<float> images;
  std::vector<std::int32_t> tokens, labels;
  std::array<stoker_tensor, 3> tensors;
};

}  // namespace stoker::test
