// The compiler's passes change no bit of any result.
#include <bit>
#include <cmath>

#include "array/program_state.h"
#include "backends/registry.h"
#include "compile/compile.h"
#include "graph/composites/softmax.h"
#include "random_graph.h"
#include "support.h"

namespace stoker::test {
namespace {

/// The final parameters, then the fresh outputs.
Arrays run(const ir::Graph& graph, const std::vector<int>& updated, compiler::Options options) {
  options.debug.verify = true;
  runtime::Backend& backend = runtime::current_backend();
  Arrays arrays;
  for (const ir::NodeId id : graph.parameters) {
    const ArraySpec& spec = graph[id].spec;
    const DeviceScope on_host("cpu");
    arrays.push_back(
        astype(noise(spec.shape, id) * (is_float(spec.dtype) ? 1 : 4), spec.dtype).to(backend.info().name));
  }
  for (std::size_t i = 0; i < graph.outputs.size() - updated.size(); ++i)
    arrays.push_back(detail::allocate_arrays(backend, {graph[graph.outputs[i]].spec})[0]);
  const auto executable = backend.load(compiler::compile(graph, updated, options));
  const auto workspace = backend.allocate(executable->workspace_bytes());
  std::vector<void*> bindings;
  for (const Array& array : arrays) bindings.push_back(detail::buffer_of(array)->address());
  bindings.push_back(workspace->address());
  executable->run(bindings);
  return arrays;
}

bool same_bits(const Array& a, const Array& b) {
  if (!is_float(a.dtype())) return a.to_vector<std::int64_t>() == b.to_vector<std::int64_t>();
  return std::ranges::equal(a.to_vector<double>(), b.to_vector<double>(), [](double x, double y) {
    return std::bit_cast<std::uint64_t>(x) == std::bit_cast<std::uint64_t>(y) ||
           (std::isnan(x) && std::isnan(y));
  });
}

bool claimed(const ir::Node& node, const ir::Specs& inputs) {
  return runtime::current_backend().claims(node, inputs);
}

bool multiplied(DType narrow) { return runtime::current_backend().multiplies(narrow); }

void check_random_graph(std::uint32_t seed, bool large, int threads) {
  const auto [graph, updated] = make_random_graph(seed, large);
  const WithSettings alone({.threads = 1});
  const Arrays expected =
      run(graph, updated, {.optimize = false, .claims = claimed, .multiplies = multiplied});
  const WithSettings together({.threads = threads});
  const compiler::Options options{
      .claims = claimed,
      .multiplies = multiplied,
      .abilities = {.sums_rows = runtime::current_backend().abilities().sums_rows}};
  const Arrays found = run(graph, updated, options);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_TRUE(same_bits(expected[i], found[i])) << "seed " << seed << ", array " << i << "\n"
                                                  << describe(compiler::compile(graph, updated, options));
  }
}

using Passes = OnEveryTarget;
STOKER_ON_EVERY_TARGET(Passes);

TEST_P(Passes, KeepEveryBitOfSmallGraphs) {
  for (std::uint32_t seed = 0; seed < 1000 && !HasFailure(); ++seed) check_random_graph(seed, false, 1);
}

TEST_P(Passes, KeepEveryBitOfLargeGraphsOnSeveralThreads) {
  for (std::uint32_t seed = 0; seed < 100 && !HasFailure(); ++seed)
    check_random_graph(seed, true, seed % 2 == 0 ? 2 : 5);
}

TEST(OnOpenCl, PassesKeepEveryBit) {
  const DeviceScope scope("opencl:0");
  for (std::uint32_t seed = 0; seed < 40 && !HasFailure(); ++seed) check_random_graph(seed, seed % 8 == 0, 1);
}

TEST_P(Passes, CompositeKernelsMatchTheirDecompositions) {
  for (const Shape& shape : {Shape{1, 1}, {32, 10}, {70, 33}, {3, 5000}}) {
    ir::Graph graph;
    const ir::Value logits = ir::parameter(graph, {DType::Float32, shape}) * 5;
    const ir::Value labels =
        ir::mod(ir::parameter(graph, {DType::Int32, {shape[0]}}), static_cast<double>(shape[1]));
    graph.outputs =
        ir::ids_of({ir::softmax(logits), ir::log_softmax(logits), ir::sparse_cross_entropy(logits, labels)});
    ASSERT_TRUE(contains(describe(compiler::compile(graph, {}, {.claims = claimed})), "softmax"));
    ASSERT_FALSE(contains(describe(compiler::compile(graph, {}, {})), "softmax"));
    const Arrays kernels = run(graph, {}, {.claims = claimed});
    const Arrays primitives = run(graph, {}, {});
    for (std::size_t i = 2; i < kernels.size(); ++i)
      EXPECT_LT(largest_difference(kernels[i], primitives[i]), 4e-6);
  }
}

}  // namespace
}  // namespace stoker::test
