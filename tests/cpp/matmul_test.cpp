#include "support.h"

namespace stoker::test {
namespace {

Array plain_product(const Array& a, const Array& b) {
  const std::int64_t rows = a.shape()[0];
  const std::int64_t depth = a.shape()[1];
  const std::int64_t columns = b.shape()[1];
  const auto left = a.to_vector<double>();
  const auto right = b.to_vector<double>();
  std::vector<double> sums(rows * columns);
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t k = 0; k < depth; ++k) {
      for (std::int64_t j = 0; j < columns; ++j)
        sums[i * columns + j] += left[i * depth + k] * right[k * columns + j];
    }
  }
  return {sums, {rows, columns}};
}

/// a b + bias, with the operands stored transposed according to the bits of `layout`.
Array compiled_product(const Array& a, const Array& b, const Array& bias, int layout) {
  const auto flipped = [&](const Array& x, int bit) { return (layout & bit) != 0 ? transpose(x) : x; };
  const auto function = [&](const Arrays& x) {
    const Array product = matmul(flipped(x[0], 1), flipped(x[1], 2));
    return Arrays{(layout & 4) != 0 ? product + bias : product};
  };
  const Array result = compile(function)({flipped(a, 1), flipped(b, 2)})[0];
  return (layout & 4) != 0 ? result : result + bias;
}

using Matmul = OnEveryTarget;
STOKER_ON_EVERY_TARGET(Matmul);

TEST_P(Matmul, MatchesAPlainLoopInEveryLayoutOnAnyNumberOfThreads) {
  // Rows, depth and columns on both sides of each blocking limit.
  const std::vector<Shape> sizes{
      {1, 1, 1},      {1, 300, 70},  {70, 300, 1},   {7, 5, 3},      {32, 128, 10}, {32, 784, 128},
      {13, 64, 65},   {300, 9, 270}, {300, 270, 33}, {270, 70, 300}, {5, 3000, 80}, {20, 513, 1},
      {2, 600000, 1}, {170, 7, 790}, {6, 301, 23},   {1, 17, 4200},  {4, 300, 272}, {3, 9, 131}};
  for (const Shape& size : sizes) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      const Array a = astype(noise({size[0], size[1]}, 1), dtype);
      const Array b = astype(noise({size[1], size[2]}, 2), dtype);
      const Array bias = astype(noise({size[2]}, 3), dtype);
      const Array expected = plain_product(a, b) + bias;
      const WithSettings alone({.threads = 1});
      const Array first = compiled_product(a, b, bias, 0);
      EXPECT_LT(largest_difference(first, expected),
                (dtype == DType::Float32 ? 2e-7 : 4e-16) * static_cast<double>(size[1] + 10));
      for (int layout = 1; layout < 8; ++layout) {
        const WithSettings together({.threads = 1 + layout % 5});
        EXPECT_EQ(largest_difference(compiled_product(a, b, bias, layout), first), 0)
            << testing::PrintToString(size) << " layout " << layout;
      }
    }
  }
}

TEST_P(Matmul, GivesZerosForAnEmptyDepth) {
  EXPECT_EQ(values_of(matmul(zeros({2, 0}), zeros({0, 3}))), std::vector<float>(6, 0));
}

TEST(MatmulErrors, NameBothShapes) {
  EXPECT_EQ(message_of<ValueError>([] { matmul(zeros({32, 784}), zeros({128, 10})); }),
            "matmul: shapes (32, 784) and (128, 10) do not align: 784 != 128");
}

}  // namespace
}  // namespace stoker::test
