// The C API: it checks the caller's pointers and sizes, and turns exceptions into statuses.
#include "stoker/serve.h"

#include <algorithm>

#include "backends/registry.h"
#include "graph/text.h"
#include "serve/model.h"

static_assert(STOKER_MAX_RANK == stoker::serve::kMostRank && STOKER_COMPLEX128 + 1 == stoker::kDTypeCount &&
              STOKER_FLOAT32 == static_cast<int>(stoker::DType::Float32));

struct stoker_model {  // NOLINT(readability-identifier-naming)
  stoker::serve::Model model;
  std::array<std::vector<stoker_tensor>, STOKER_TRAINING_LOGS + 1> lists;
};

namespace stoker::serve {
namespace {

thread_local std::array<char, 2048> last_error{};

stoker_status failed(stoker_status status, std::string_view words) noexcept {
  last_error[words.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

stoker_status guarded(const auto& work) noexcept {
  try {
    work();
    return STOKER_OK;
  } catch (const ValueError& error) {
    return failed(STOKER_BAD_INPUT, error.what());
  } catch (const OutOfMemoryError& error) {
    return failed(STOKER_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return failed(STOKER_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::filesystem::filesystem_error& error) {
    return failed(STOKER_IO_ERROR, error.what());
  } catch (const std::exception& error) {
    return failed(STOKER_FAILED, error.what());
  } catch (...) {
    return failed(STOKER_FAILED, "an unknown exception was thrown");
  }
}

template <class T>
T* not_null(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw ValueError(text(name, " is NULL"));
  return pointer;
}

void describe(stoker_tensor& tensor, const Port& port, DType dtype, const Shape& shape) {
  tensor.name = port.name.c_str();
  tensor.dtype = static_cast<std::int32_t>(dtype);
  tensor.rank = static_cast<std::int32_t>(shape.size());
  std::ranges::copy(shape, tensor.shape);
}

std::vector<stoker_tensor> described(const std::vector<Port>& ports) {
  std::vector<stoker_tensor> tensors;
  for (const Port& port : ports) describe(tensors.emplace_back(), port, port.dtype, port.shape);
  return tensors;
}

Given given_for(const stoker_tensor& tensor, const Port& port) {
  if (tensor.dtype < 0 || tensor.dtype >= kDTypeCount || tensor.rank < 0 || tensor.rank > STOKER_MAX_RANK)
    throw ValueError(
        text("the input '", port.name, "' has no valid dtype or rank. Start from stoker_describe's."));
  if (tensor.name != nullptr && tensor.name != port.name)
    throw ValueError(text("'", tensor.name, "' was given in the place of the input '", port.name,
                          "'. Keep the order of stoker_describe."));
  return {static_cast<DType>(tensor.dtype), std::span(tensor.shape).first(tensor.rank), tensor.data};
}

void require_room(const stoker_tensor& tensor, const Port& port, const ArraySpec& spec) {
  const std::size_t room = tensor.data == nullptr ? 0 : tensor.bytes;
  if (room < spec.bytes())
    throw ValueError(text("'", port.name, "' is ", spec, " and takes ", spec.bytes(),
                          " bytes, but was given ", room, ". Set its `data` and `bytes`."));
}

void run(Model& model, std::string_view name, std::span<const stoker_tensor> inputs,
         std::span<stoker_tensor> outputs) {
  const Function& function = model.function(name);
  const bool drops_logs = name == "train" && outputs.empty();
  if (outputs.size() != function.outputs.size() && !drops_logs)
    throw ValueError(
        text("the model gives ", function.outputs.size(), " arrays, but there is room for ", outputs.size()));
  const auto given = [&](std::size_t i) { return given_for(inputs[i], function.inputs[i]); };
  const auto compiled = model.compiled_for(function, inputs.size(), given);
  const bool only_asks = !outputs.empty() && std::ranges::all_of(outputs, [](const stoker_tensor& out) {
    return out.data == nullptr;
  });
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const ArraySpec& spec = compiled->outputs[i];
    describe(outputs[i], function.outputs[i], spec.dtype, spec.shape);
    if (only_asks) outputs[i].bytes = spec.bytes();
    if (!only_asks) require_room(outputs[i], function.outputs[i], spec);
  }
  if (only_asks) return;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    require_room(inputs[i], function.inputs[i], compiled->inputs[i]);
  model.run(*compiled, given, [&](std::size_t i) { return drops_logs ? nullptr : outputs[i].data; });
}

stoker_status call(stoker_model* model, std::string_view name, const stoker_tensor* inputs,
                   std::size_t input_count, stoker_tensor* outputs, std::size_t output_count) {
  return guarded([&] {
    run(not_null(model, "the model")->model, name,
        {input_count > 0 ? not_null(inputs, "the list of inputs") : inputs, input_count},
        {output_count > 0 ? not_null(outputs, "the list of outputs") : outputs, output_count});
  });
}

}  // namespace
}  // namespace stoker::serve

using namespace stoker::serve;  // NOLINT(google-build-using-namespace)

stoker_status stoker_load(const char* path, const char* device, stoker_model** model) {
  return guarded([&] {
    *not_null(model, "the place for the model") = nullptr;
    const stoker::DeviceScope scope(stoker::runtime::named_or_current(device != nullptr ? device : ""));
    std::unique_ptr<stoker_model> loaded(new stoker_model{Model(read_model(not_null(path, "the path"))), {}});
    for (const auto& [name, function] : loaded->model.description().functions) {
      if (name != "predict" && name != "train") continue;
      loaded->lists[name == "train" ? STOKER_TRAINING_INPUTS : STOKER_INPUTS] = described(function.inputs);
      loaded->lists[name == "train" ? STOKER_TRAINING_LOGS : STOKER_OUTPUTS] = described(function.outputs);
    }
    *model = loaded.release();
  });
}

stoker_status stoker_describe(const stoker_model* model, int32_t list, const stoker_tensor** tensors,
                              size_t* count) {
  return guarded([&] {
    if (list < STOKER_INPUTS || list > STOKER_TRAINING_LOGS)
      throw stoker::ValueError("the list is no stoker_list");
    const std::vector<stoker_tensor>& chosen = not_null(model, "the model")->lists[list];
    *not_null(tensors, "the place for the tensors") = chosen.data();
    *not_null(count, "the place for the count") = chosen.size();
  });
}

stoker_status stoker_predict(stoker_model* model, const stoker_tensor* inputs, size_t input_count,
                             stoker_tensor* outputs, size_t output_count) {
  return call(model, "predict", inputs, input_count, outputs, output_count);
}

stoker_status stoker_train_step(stoker_model* model, const stoker_tensor* inputs, size_t input_count,
                                stoker_tensor* logs, size_t log_count) {
  return call(model, "train", inputs, input_count, logs, log_count);
}

stoker_status stoker_save(stoker_model* model, const char* path) {
  return guarded([&] { not_null(model, "the model")->model.save(not_null(path, "the path")); });
}

void stoker_free(stoker_model* model) { delete model; }

const char* stoker_last_error(void) { return last_error.data(); }  // NOLINT(modernize-redundant-void-arg)
