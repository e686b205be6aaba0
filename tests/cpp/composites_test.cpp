// The rules that a composite gets from its decomposition, and the dtypes that reach a backend.
#include "autodiff/backward.h"
#include "compile/compile.h"
#include "compile/costs.h"
#include "compile/partition.h"
#include "compile/simplify.h"
#include "graph/composite.h"
#include "graph/composites/attention.h"
#include "graph/composites/convolution.h"
#include "graph/verify.h"
#include "support.h"

namespace stoker::test {
namespace {

Array normalized(const Arrays& x) { return layer_norm(x[0], {.scale = x[1], .offset = x[2]}); }

Array normalized_by_hand(const Arrays& x) {
  return (x[0] - mean(x[0], Axes{-1}, true)) * rsqrt(var(x[0], Axes{-1}, true) + 1e-3) * x[1] + x[2];
}

ir::Value add_layer_norm(ir::Graph& graph, const Shape& shape) {
  const ir::Value x = ir::parameter(graph, {DType::Float32, shape});
  const ir::Value scale = ir::parameter(graph, {DType::Float32, {shape.back()}});
  return ir::add_composite(ir::Op::LayerNorm, {x, scale}, {ir::attr::axes({1}), {"epsilon", 1e-3}})[0];
}

TEST(DefaultRules, GradientHasTheBitsOfTheDecompositionWrittenOut) {
  const Arrays inputs{noise({5, 37}, 1), noise({37}, 2), noise({37}, 3)};
  const auto gradients = [&](Array (*layer)(const Arrays&)) {
    return compile([&](const Arrays& all) {
      // The input is used again, so the order in which its gradients are summed shows.
      const auto loss = [&](const Arrays& x) { return Arrays{sum(square(x[0] + layer(x)))}; };
      Arrays found;
      for (const auto& gradient : differentiate(loss, all, {}).gradients) found.push_back(gradient.value());
      return found;
    })(inputs);
  };
  const Arrays found = gradients(normalized);
  const Arrays expected = gradients(normalized_by_hand);
  for (std::size_t i = 0; i < inputs.size(); ++i) EXPECT_EQ(values_of(found[i]), values_of(expected[i])) << i;
}

TEST(DefaultRules, BatchingNeedsNoLoop) {
  const Arrays inputs{noise({3, 5, 7}, 1), noise({3, 7}, 2), noise({3, 7}, 3)};
  const auto mapped = [](const Arrays& all) {
    return vectorized_map([](const Arrays& x) { return Arrays{normalized(x)}; }, all);
  };
  const Array expected =
      normalized_by_hand({inputs[0], expand_dims(inputs[1], {1}), expand_dims(inputs[2], {1})});
  EXPECT_EQ(values_of(mapped(inputs)[0]), values_of(expected));
  EXPECT_FALSE(
      contains(Program(mapped, {inputs[0].spec(), inputs[1].spec(), inputs[2].spec()}).describe(), "scan"));
}

TEST(DefaultRules, CostIsThatOfTheDecomposition) {
  ir::Graph graph;
  const ir::Value x = ir::parameter(graph, {DType::Float32, {2, 8, 3}});
  const ir::Value kernel = ir::parameter(graph, {DType::Float32, {4, 3, 7}});
  const ir::Value y =
      ir::add_composite(ir::Op::Conv, {x, kernel}, ir::ConvAttributes{{{}}, 1, {5}}.list())[0];
  EXPECT_EQ(compiler::flops_of(y.node(), ir::specs_of({x, kernel})), 2 * (2 * 5 * 7) * (4 * 3));
}

TEST(DefaultRules, ReplicasNormalizeTheirOwnRows) {
  ir::Graph graph;
  graph.outputs = {ir::reduce(add_layer_norm(graph, {8, 5}), {0, 1}, ir::Combine::Sum).id};
  const compiler::Partition half = compiler::partition(graph, {true}, {.rows = 8, .part = 1, .parts = 2});
  ir::verify(half.graph);
  ASSERT_EQ(half.sums.size(), 1U);
  EXPECT_EQ(half.graph[half.sums[0]].spec.size(), 1) << "only the total may travel";
}

TEST(Composites, ReachABackendThatClaimsThem) {
  ir::Graph graph;
  graph.outputs = {add_layer_norm(graph, {8, 5}).id};
  const auto everything = [](const ir::Node&, const ir::Specs&) { return true; };
  EXPECT_EQ(describe(compiler::compile(graph, {}, {.claims = everything})), "layer_norm -> float32(8, 5)\n");
}

/// A product, a convolution and attention in bfloat16, with their gradients.
ir::Graph narrow_network() {
  ir::Graph graph;
  const auto input = [&](const Shape& shape) { return ir::parameter(graph, {DType::BFloat16, shape}); };
  const auto rounded = [](const ir::Values& results) { return ir::cast(results[0], DType::BFloat16); };
  const ir::Values sources{input({16, 6}), input({6, 4}), input({3, 4, 4})};
  const ir::Value dense = ir::reshape(ir::matmul(sources[0], sources[1]), {2, 8, 4});
  const ir::Value convolved = ir::reshape(
      rounded(ir::add_composite(ir::Op::Conv, {dense, sources[2]}, ir::ConvAttributes{{{}}, 1, {6}}.list())),
      {2, 6, 2, 2});
  const ir::Value y = rounded(ir::add_composite(ir::Op::Attention, {convolved, convolved, convolved},
                                                {ir::attr::scale(0.7), ir::attr::causal(false)}));
  graph.outputs = ir::ids_of(ir::backward({y}, {y}, sources));
  return graph;
}

void expect_operands(const compiler::Options& options, DType dtype) {
  int products = 0;
  for (const compiler::Kernel& kernel : compiler::compile(narrow_network(), {}, options).kernels) {
    if (!kernel.node || (kernel.node->op != ir::Op::Matmul && !ir::is_composite(kernel.node->op))) continue;
    ++products;
    EXPECT_EQ(kernel.inputs[0].spec.dtype, dtype) << compiler::describe_operations(kernel);
    EXPECT_EQ(kernel.inputs[1].spec.dtype, dtype) << compiler::describe_operations(kernel);
    EXPECT_EQ(kernel.node->result_specs()[0].dtype, DType::Float32);
  }
  EXPECT_EQ(products, 8);
}

TEST(NarrowOperands, ReachTheKernelsOfABackendThatTakesThem) {
  const auto attention = [](const ir::Node& node, const ir::Specs&) {
    return node.op == ir::Op::Attention || node.op == ir::Op::AttentionGradient;
  };
  expect_operands({.claims = attention, .multiplies = [](DType) { return true; }, .debug = {.verify = true}},
                  DType::BFloat16);
  const auto wide_attention = [&](const ir::Node& node, const ir::Specs& inputs) {
    return attention(node, inputs) && ir::is_all_float32(node, inputs);
  };
  expect_operands({.claims = wide_attention, .debug = {.verify = true}}, DType::Float32);
}

TEST(OnOpenCl, NarrowProductsNeedNoCopyAndGiveTheBitsOfWideOnes) {
  const DeviceScope scope("opencl:0");
  for (const auto& [narrow, wide] :
       {std::pair{DType::Int8, DType::Int32}, {DType::BFloat16, DType::Float32}}) {
    const Array a = astype(noise({37, 300}, 1) * 40, narrow);
    const Array b = astype(noise({300, 21}, 2) * 40, narrow);
    const Array found = matmul(a, b);
    EXPECT_EQ(values_of(found), values_of(astype(matmul(astype(a, wide), astype(b, wide)), found.dtype())));
    const Program program([](const Arrays& x) { return Arrays{matmul(x[0], x[1])}; }, {a.spec(), b.spec()});
    EXPECT_EQ(std::ranges::count(program.describe(), '\n'), 1) << program.describe();
  }
}

}  // namespace
}  // namespace stoker::test
