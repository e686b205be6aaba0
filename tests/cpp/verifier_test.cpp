// The verifier finds each kind of fault that a pass could make. Every other test shows that it finds no
// others.
#include "compile/compile.h"
#include "compile/emit.h"
#include "compile/memory.h"
#include "graph/composites/softmax.h"
#include "support.h"

namespace stoker::test {
namespace {

/// %0 and %1 are the parameters, %2 the product, %3 its slice, %4 the softmax, and %5 the update of %1.
ir::Graph sound_graph() {
  ir::Graph graph;
  const ir::Value x = ir::parameter(graph, {DType::Float32, {40, 30}});
  const ir::Value weights = ir::parameter(graph, {DType::Float32, {30, 50}});
  const ir::Value y = ir::softmax(ir::slice(ir::matmul(x, weights), 1, 1, 49));
  graph.outputs = {y.id, ir::square(weights).id};
  return graph;
}

void expect_fault(std::string_view words, const auto&... result) {
  using compiler::verify, ir::verify;
  EXPECT_PRED2(contains, message_of<Error>([&] { verify(result...); }), words);
}

TEST(Verifier, FindsFaultsInAGraph) {
  const auto after = [](const std::function<void(std::deque<ir::Node>&)>& damage) {
    ir::Graph graph = sound_graph();
    damage(graph.nodes);
    return graph;
  };
  expect_fault("nothing was thrown", sound_graph());
  expect_fault("%2 = matmul %0, %3 : float32(40, 50): it must come after its inputs",
               after([](auto& nodes) { nodes[2].inputs[1] = 3; }));
  expect_fault("do not align", after([](auto& nodes) { nodes[0].spec.shape[1] = 31; }));
  expect_fault("must share a dtype", after([](auto& nodes) { nodes[0].spec.dtype = DType::BFloat16; }));
  expect_fault("reads outside its input",
               after([](auto& nodes) { nodes[3].attributes[ir::attr::start] = 2; }));
  expect_fault("'axis' is missing", after([](auto& nodes) { nodes[3].attributes = {}; }));
  expect_fault("'start' is missing, or has the wrong type",
               after([](auto& nodes) { nodes[3].attributes = nodes[3].attributes.with({"start", 1.0}); }));
  expect_fault("should be [float32(40, 49)], not [float64(40, 49)]",
               after([](auto& nodes) { nodes[4].spec.dtype = DType::Float64; }));
}

TEST(Verifier, LooksIntoRegions) {
  const auto body = std::make_shared<ir::Graph>();
  body->outputs = {ir::exp(ir::parameter(*body, {DType::Float32, {3}})).id};
  ir::Graph graph;
  const ir::Node scan{.op = ir::Op::Scan,
                      .attributes = ir::ScanAttributes{.sliced = 1, .length = 4}.list(),
                      .results = {{DType::Float32, {4, 3}}},
                      .regions = {body}};
  graph.outputs = ir::ids_of(ir::add_with_results(graph, scan, {ir::parameter(graph, scan.results[0])}));
  expect_fault("nothing was thrown", graph);
  body->nodes[1].spec.shape = {2};
  expect_fault("%1 = exp %0 : float32(2,): its results should be", graph);
}

TEST(Verifier, FindsFaultsInLaterPasses) {
  ir::Graph graph = sound_graph();
  const compiler::Layout layout = compiler::lay_out(graph, {1});
  const compiler::Schedule schedule = compiler::schedule(layout, form_clusters(layout, {}), {});
  compiler::Plan plan = emit(layout, schedule);
  expect_fault("lies outside the arena", plan);
  plan.arena_bytes = 1 << 20;
  expect_fault("shares its bytes with another live array", plan);
  plan_memory(plan, true, 0);
  expect_fault("nothing was thrown", plan);
  std::swap(plan.kernels[0], plan.kernels[1]);
  expect_fault("is not yet written", plan);

  compiler::Layout shifted = layout;
  ++shifted.accesses[3].offset;
  expect_fault("lies outside its root", shifted);

  expect_fault("nothing was thrown", layout, schedule);
  compiler::Schedule changed = schedule;
  std::swap(changed.kernels[0], changed.kernels[1]);
  expect_fault("runs before an input", layout, changed);
  changed = schedule;
  std::ranges::rotate(changed.kernels, changed.kernels.end() - 1);
  expect_fault("reads a parameter that is overwritten", layout, changed);
  changed.kernels.erase(changed.kernels.begin());
  expect_fault("is never computed", layout, changed);
}

TEST(Verifier, NamesTheStage) {
  ir::Graph graph = sound_graph();
  graph.nodes[5].spec.shape = {30};
  EXPECT_PRED2(contains,
               message_of<Error>([&] { compiler::compile(graph, {}, {.debug = {.verify = true}}); }),
               "at the stage 'input': %5 = square");
}

}  // namespace
}  // namespace stoker::test
