// stoker/serve.h for C++: the model frees itself, and a failure throws.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "stoker/serve.h"

namespace stoker {

struct ServeError : std::runtime_error {
  explicit ServeError(stoker_status failure) : std::runtime_error(stoker_last_error()), status(failure) {}

  stoker_status status;
};

/// A view of `values`. An output needs no dtype or shape.
template <class T>
stoker_tensor tensor_of(std::span<T> values, stoker_dtype dtype = STOKER_FLOAT32,
                        std::initializer_list<std::int64_t> shape = {}) {
  stoker_tensor tensor{};
  tensor.dtype = dtype;
  tensor.rank = static_cast<std::int32_t>(shape.size());
  std::copy_n(shape.begin(), std::min<std::size_t>(shape.size(), STOKER_MAX_RANK), tensor.shape);
  tensor.data = const_cast<std::remove_const_t<T>*>(values.data());
  tensor.bytes = values.size_bytes();
  return tensor;
}

class ServedModel {
 public:
  explicit ServedModel(const std::string& path, const char* device = nullptr) {
    stoker_model* loaded = nullptr;
    require(stoker_load(path.c_str(), device, &loaded));
    model_.reset(loaded);
  }

  std::span<const stoker_tensor> describe(stoker_list list) const {
    const stoker_tensor* tensors = nullptr;
    std::size_t count = 0;
    require(stoker_describe(model_.get(), list, &tensors, &count));
    return {tensors, count};
  }

  void predict(std::span<const stoker_tensor> inputs, std::span<stoker_tensor> outputs) const {
    require(stoker_predict(model_.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }

  void train_step(std::span<const stoker_tensor> inputs, std::span<stoker_tensor> logs = {}) {
    require(stoker_train_step(model_.get(), inputs.data(), inputs.size(), logs.data(), logs.size()));
  }

  void save(const std::string& path) const { require(stoker_save(model_.get(), path.c_str())); }

 private:
  static void require(stoker_status status) {
    if (status != STOKER_OK) throw ServeError(status);
  }

  std::unique_ptr<stoker_model, decltype(&stoker_free)> model_{nullptr, &stoker_free};
};

}  // namespace stoker
