#include "backends/cuda/dnn_graph.h"

#include <algorithm>
#include <numeric>

namespace stoker::cuda {

using Tensor = DnnGraph::Tensor;

Descriptor DnnGraph::create(int kind) const {
  Handle made = nullptr;
  dnn_.check(api_.create_node(kind, &made), "describe a graph");
  return {made, api_.destroy_node};
}

Descriptor DnnGraph::try_make(int kind, const std::vector<Setting>& settings) const {
  Descriptor made = create(kind);
  for (const auto& [attribute, type, count, values] : settings)
    dnn_.check(api_.set_node(made.get(), attribute, type, count, values), "describe a graph");
  if (api_.finish_node(made.get()) != 0) made.reset();
  return made;
}

Handle DnnGraph::make(int kind, const std::vector<Setting>& settings) {
  Descriptor made = try_make(kind, settings);
  if (!made) throw Error(text("cuDNN refused a descriptor of type ", kind, ". Please report this."));
  return descriptors_.emplace_back(std::move(made)).get();
}

std::int64_t DnnGraph::get(Handle from, int attribute, int type, std::int64_t most, void* values) const {
  std::int64_t count = 0;
  dnn_.check(api_.get_node(from, attribute, type, most, &count, values), "tell of a graph");
  return std::min(count, most);
}

Tensor DnnGraph::tensor(std::int64_t id, int type, const Extents& shape,
                        const std::optional<Extents>& strides, int flag) {
  Tensor x{shape,
           strides.value_or(Extents{shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1})};
  const std::int64_t alignment = 16;
  const bool yes = true;
  std::vector<Setting> settings{{kDnnTensorId, kDnnAnInt64, id},
                                {kDnnTensorType, kDnnADataType, type},
                                {kDnnTensorAlignment, kDnnAnInt64, alignment},
                                {kDnnTensorShape, kDnnAnInt64, x.shape},
                                {kDnnTensorStrides, kDnnAnInt64, x.strides}};
  if (flag != 0) settings.emplace_back(flag, kDnnABool, yes);
  x.handle = make(kDnnTensor, settings);
  return x;
}

Tensor DnnGraph::array(int place, int type, const Extents& shape, const std::optional<Extents>& strides) {
  return tensor(place + 1, type, shape, strides, 0);
}

Tensor DnnGraph::inner(int type, const Extents& shape, const std::optional<Extents>& strides) {
  return tensor(next_id_++, type, shape, strides, kDnnTensorIsVirtual);
}

Tensor DnnGraph::number(float value) {
  numbers_[next_id_] = value;
  return tensor(next_id_++, kDnnFloat32, {1, 1, 1, 1}, {}, kDnnTensorIsByValue);
}

Tensor DnnGraph::matmul(const Tensor& a, const Tensor& b, const std::optional<Tensor>& result) {
  const Tensor c = result ? *result : inner(kDnnFloat32, {a.shape[0], a.shape[1], a.shape[2], b.shape[3]});
  Handle how = make(kDnnMatmul, {{kDnnMatmulType, kDnnADataType, kDnnFloat32}});
  operations_.push_back(make(kDnnMatmulOp, {{kDnnMatmulHow, kDnnANode, how},
                                            {kDnnMatmulA, kDnnANode, a.handle},
                                            {kDnnMatmulB, kDnnANode, b.handle},
                                            {kDnnMatmulC, kDnnANode, c.handle}}));
  return c;
}

Tensor DnnGraph::pointwise(int mode, int type, const std::vector<Tensor>& operands, const Tensor& result,
                           std::int64_t axis) {
  std::vector<Setting> settings{{kDnnPointwiseMode, kDnnAPointwiseMode, mode},
                                {kDnnPointwiseType, kDnnADataType, type}};
  if (mode == kDnnIndex) settings.emplace_back(kDnnPointwiseAxis, kDnnAnInt64, axis);
  Handle how = make(kDnnPointwise, settings);
  settings = {{kDnnPointwiseHow, kDnnANode, how}, {kDnnPointwiseY, kDnnANode, result.handle}};
  const std::array places{kDnnPointwiseX, kDnnPointwiseB, kDnnPointwiseT};
  for (std::size_t i = 0; i < operands.size(); ++i)
    settings.emplace_back(places.at(i), kDnnANode, operands[i].handle);
  operations_.push_back(make(kDnnPointwiseOp, settings));
  return result;
}

Tensor DnnGraph::pointwise(int mode, const std::vector<Tensor>& operands,
                           const std::optional<Tensor>& result) {
  return pointwise(mode, kDnnFloat32, operands, result ? *result : inner(kDnnFloat32, operands[0].shape), 0);
}

Tensor DnnGraph::lower_triangle(const Tensor& x) {
  const auto index = [&](int axis) {
    return pointwise(kDnnIndex, kDnnInt32, {x}, inner(kDnnInt32, x.shape), axis);
  };
  return pointwise(kDnnAtLeast, kDnnBool, {index(2), index(3)}, inner(kDnnBool, x.shape), 0);
}

Tensor DnnGraph::reduce_rows(int mode, const Tensor& x) {
  const Tensor y = inner(kDnnFloat32, {x.shape[0], x.shape[1], x.shape[2], 1});
  Handle how = make(kDnnReduction, {{kDnnReductionMode, kDnnAReductionMode, mode},
                                    {kDnnReductionType, kDnnADataType, kDnnFloat32}});
  operations_.push_back(make(kDnnReductionOp, {{kDnnReductionHow, kDnnANode, how},
                                               {kDnnReductionX, kDnnANode, x.handle},
                                               {kDnnReductionY, kDnnANode, y.handle}}));
  return y;
}

Tensor DnnGraph::transposed(const Tensor& x, int type) {
  const auto swapped = [](const Extents& all) { return Extents{all[0], all[1], all[3], all[2]}; };
  const Tensor y = inner(type, swapped(x.shape), swapped(x.strides));
  operations_.push_back(
      make(kDnnReshapeOp, {{kDnnReshapeX, kDnnANode, x.handle}, {kDnnReshapeY, kDnnANode, y.handle}}));
  return y;
}

bool DnnGraph::is_deterministic(Handle configuration) const {
  const Descriptor engine = create(kDnnEngine);
  Handle filled = engine.get();
  get(configuration, kDnnConfigurationEngine, kDnnANode, 1, static_cast<void*>(&filled));
  std::array<int, 16> notes{};
  const std::int64_t count = get(filled, kDnnEngineNotes, kDnnANote, notes.size(), notes.data());
  return std::ranges::count(std::span(notes).first(count), kDnnNondeterministic) == 0;
}

bool DnnGraph::compile(std::int64_t most_scratch) {
  Descriptor whole = try_make(kDnnGraph, {{kDnnGraphHandle, kDnnAHandle, dnn_.handle},
                                          {kDnnGraphOperations, kDnnANode, operations_}});
  if (!whole) return false;
  Handle graph = descriptors_.emplace_back(std::move(whole)).get();
  const Descriptor heuristic = try_make(
      kDnnHeuristic,
      {{kDnnHeuristicGraph, kDnnANode, graph}, {kDnnHeuristicMode, kDnnAHeuristicMode, kDnnEstimates}});
  if (!heuristic) return false;
  std::array<Handle, 8> suggested{};
  for (Handle& one : suggested) one = descriptors_.emplace_back(create(kDnnConfiguration)).get();
  const std::int64_t count = get(heuristic.get(), kDnnHeuristicResults, kDnnANode, suggested.size(),
                                 static_cast<void*>(suggested.data()));
  for (Handle& configuration : std::span(suggested).first(count)) {
    if (!is_deterministic(configuration)) continue;
    Descriptor plan = try_make(kDnnPlan, {{kDnnPlanHandle, kDnnAHandle, dnn_.handle},
                                          {kDnnPlanConfiguration, kDnnANode, configuration}});
    if (!plan) continue;
    get(plan.get(), kDnnPlanScratch, kDnnAnInt64, 1, &scratch_bytes_);
    if (scratch_bytes_ > most_scratch) continue;
    plan_ = descriptors_.emplace_back(std::move(plan)).get();
    return true;
  }
  return false;
}

void DnnGraph::queue(std::span<const ir::Place> arrays, ir::Place scratch) {
  std::vector<std::int64_t> ids(arrays.size());
  std::iota(ids.begin(), ids.end(), 1);
  std::vector<void*> pointers;
  for (const ir::Place array : arrays) pointers.push_back(pointer_at(array));
  for (auto& [id, value] : numbers_) {
    ids.push_back(id);
    pointers.push_back(&value);
  }
  void* const workspace = pointer_at(scratch);
  const Descriptor arguments = try_make(kDnnArguments, {{kDnnArgumentIds, kDnnAnInt64, ids},
                                                        {kDnnArgumentPointers, kDnnAPointer, pointers},
                                                        {kDnnArgumentScratch, kDnnAPointer, workspace}});
  dnn_.check(api_.set_stream(dnn_.handle, dnn_.context.stream(gpu::Queue::Compute)), "take a stream");
  dnn_.check(api_.run_plan(dnn_.handle, plan_, arguments.get()), "run a graph");
}

}  // namespace stoker::cuda
