#include "backends/self_check.h"

#include <cmath>

#include "compile/compile.h"
#include "graph/composites/softmax.h"
#include "graph/text.h"
#include "runtime/disk_cache.h"

namespace stoker::gpu {
namespace {

ir::Graph make_check() {
  using ir::Value;
  ir::Graph graph;
  const auto noise = [&](const Shape& shape, double seed) {
    const Value key = ir::constant(graph, DType::UInt32, seed);
    return ir::cast(ir::right_shift(ir::threefry(key, key, ir::iota(graph, {DType::UInt32, shape})), 8),
                    DType::Float32) /
               (1 << 23) -
           1;
  };
  const Value logits = ir::tanh(ir::matmul(noise({40, 300}, 1), noise({300, 130}, 2)) / 8);
  const Value labels = ir::check_index(ir::iota(graph, {DType::Int32, {40}}) * 3, 0, 130, "label");
  const Value losses = ir::reshape(ir::sparse_cross_entropy(logits, labels), {1, 40, 1});
  const Value bins = ir::reshape(ir::mod(labels, 7), {1, 40, 1});
  const Value totals =
      ir::scatter(ir::full(graph, {DType::Float32, {1, 7, 1}}, 0), bins, losses, ir::Combine::Sum);
  graph.outputs = {ir::concatenate({ir::reshape(totals, {7}), ir::reshape(logits, {logits.size()})}, 0).id};
  return graph;
}

std::vector<float> run_on(runtime::Backend& backend, const ir::Graph& graph) {
  const ArraySpec& spec = graph[graph.outputs[0]].spec;
  const auto executable = backend.load(compiler::compile(graph, {}, {}));
  const auto output = backend.allocate(spec.bytes());
  const auto workspace = backend.allocate(executable->workspace_bytes());
  executable->run(std::array{output->address(), workspace->address()});
  std::vector<float> values(spec.size());
  backend.download(*output, spec.bytes(), values.data());
  return values;
}

}  // namespace

std::string self_check(Backend& device, runtime::Backend& reference) {
  const std::string key = text("self-check of Stoker " STOKER_VERSION " on ", device.driver().identity(),
                               " at ", device.info().bus_id);
  if (runtime::read_cached(key)) return {};
  try {
    const ir::Graph graph = make_check();
    const std::vector<float> expected = run_on(reference, graph);
    const std::vector<float> found = run_on(device, graph);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (!(std::fabs(found[i] - expected[i]) <= 1e-4 * (1 + std::fabs(expected[i]))))
        return text("it computed ", found[i], " where the CPU computes ", expected[i], ".");
    }
  } catch (const Error& error) {
    return error.what();
  }
  runtime::write_cached(key, "passed");
  return {};
}

}  // namespace stoker::gpu
