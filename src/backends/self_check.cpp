#include "backends/self_check.h"

#include "compile/compile.h"
#include "graph/composites/softmax.h"
#include "graph/text.h"
#include "runtime/disk_cache.h"

namespace stoker::gpu {
namespace {

ir::Graph make_check() {
  using ir::Value;
  ir::Graph graph;
  const Value logits =
      ir::tanh(ir::matmul(trial_noise(graph, {40, 300}, 1), trial_noise(graph, {300, 130}, 2)) / 8);
  const Value labels = ir::check_index(ir::iota(graph, {DType::Int32, {40}}) * 3, 0, 130, "label");
  const Value losses = ir::reshape(ir::sparse_cross_entropy(logits, labels), {1, 40, 1});
  const Value bins = ir::reshape(ir::mod(labels, 7), {1, 40, 1});
  const Value totals =
      ir::scatter(ir::full(graph, {DType::Float32, {1, 7, 1}}, 0), bins, losses, ir::Combine::Sum);
  graph.outputs = {ir::concatenate({ir::reshape(totals, {7}), ir::reshape(logits, {logits.size()})}, 0).id};
  return graph;
}

}  // namespace

std::string self_check(Backend& device, runtime::Backend& reference) {
  const std::string key = text("self-check of Stoker " STOKER_VERSION " on ", device.driver().identity(),
                               " at ", device.info().bus_id);
  if (runtime::read_cached(key)) return {};
  try {
    const ir::Graph graph = make_check();
    const compiler::Plan plan = compiler::compile(graph, {}, {});
    const std::int64_t size = graph[graph.outputs[0]].spec.size();
    const std::vector<float> expected = run_trial(reference, plan, size);
    if (std::string fault = trial_difference(run_trial(device, plan, size), expected, 1e-4); !fault.empty())
      return fault;
  } catch (const Error& error) {
    return error.what();
  }
  runtime::write_cached(key, "passed");
  return {};
}

}  // namespace stoker::gpu
