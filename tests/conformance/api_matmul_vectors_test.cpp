// 1-D operands of matmul, as in NumPy.

#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;

TEST(MatmulShape, DropsTheDimensionOfAVector) {
  EXPECT_EQ(matmul_shape({3}, {3}), Dims{});
  EXPECT_EQ(matmul_shape({2, 3}, {3}), Dims{2});
  EXPECT_EQ(matmul_shape({3}, {3, 4}), Dims{4});
  EXPECT_EQ(matmul_shape({5, 1, 3}, {3}), (Dims{5, 1}));
  EXPECT_EQ(matmul_shape({3}, {6, 5, 3, 4}), (Dims{6, 5, 4}));
  EXPECT_THAT([] { matmul_shape({3}, {4}); }, refuses("b"));
  EXPECT_THAT([] { matmul_shape({}, {1}); }, refuses("a"));
  EXPECT_THAT([] { matmul_shape({1}, {}); }, refuses("b"));
}

class MatmulOfVectors : public DeviceTest {
 protected:
  Floats product(const ConstView& a, const ConstView& b, const MatmulOptions& options = {}) {
    Tensor out = full(100, matmul_shape(a.shape(), b.shape()));
    matmul(ctx(), a, b, out, options);
    return values(out);
  }
};

TEST_P(MatmulOfVectors, OnEitherSideOrBoth) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Tensor matrix = tensor({1, 2, 3, 4, 5, 6}, {2, 3}, dtype);
    const Tensor vector = tensor({1, 0, -2}, {3}, dtype);
    EXPECT_THAT(product(matrix, vector), ElementsAre(-5, -8));
    EXPECT_THAT(product(vector, matrix.t()), ElementsAre(-5, -8));
    EXPECT_THAT(product(vector, vector), ElementsAre(5));
    EXPECT_THAT(product(matrix.select(1, 2), matrix), ElementsAre(27, 36, 45));
    EXPECT_THAT(product(matrix, vector.slice(0, 2, -1, -1)), ElementsAre(1, -2));
    EXPECT_THAT(product(vector.slice(0, 0, 0), vector.slice(0, 0, 0)), ElementsAre(0));
  }
}

TEST_P(MatmulOfVectors, BroadcastOverABatch) {
  const Tensor batch = tensor({1, 2, 3, 4, 5, 6, 7, 8}, {2, 2, 2});
  const Tensor vector = tensor({1, 10}, {2});
  EXPECT_THAT(product(batch, vector), ElementsAre(21, 43, 65, 87));
  EXPECT_THAT(product(vector, batch), ElementsAre(31, 42, 75, 86));
}

TEST_P(MatmulOfVectors, TheEpilogueBroadcastsAgainstOut) {
  const Tensor batch = tensor({1, 2, 3, 4, 5, 6, 7, 8}, {2, 2, 2});
  const Tensor vector = tensor({1, 10}, {2});
  const Tensor last = tensor({100, 200}, {2});
  const Tensor first = tensor({1000, 2000}, {2, 1});
  EXPECT_THAT(product(batch, vector, {.bias = last, .residual = first}),
              ElementsAre(1121, 1243, 2165, 2287));
  EXPECT_THAT(product(vector, batch, {.bias = last, .residual = first}),
              ElementsAre(1131, 1242, 2175, 2286));
  EXPECT_THAT(product(vector, vector, {.alpha = 2, .beta = 3, .bias = last.select(0, 1)}),
              ElementsAre(702));
  Tensor out = full(1, {2, 2});
  matmul(ctx(), batch, vector, out, {.residual = out});
  EXPECT_THAT(values(out), ElementsAre(22, 44, 66, 88));
}

TEST_P(MatmulOfVectors, ScalesTakeAVectorAsOneRowOrColumn) {
  GEMMET_SKIP_ON_AMD("scaled products");
  const Tensor matrix = tensor({1, 2, 3, 4, 5, 6}, {2, 3}, DType::i8);
  const Tensor vector = tensor({1, 0, -2}, {3}, DType::i8);
  const Tensor per_row = tensor({1, 10}, {2, 1});
  const Tensor half = full(0.5, {1});
  EXPECT_THAT(product(matrix, vector, {.a_scale = per_row, .b_scale = half}),
              ElementsAre(-2.5, -40));
  EXPECT_THAT(product(vector, matrix.t(), {.a_scale = half, .b_scale = per_row.t()}),
              ElementsAre(-2.5, -40));
}

TEST_P(MatmulOfVectors, InAPlan) {
  const Tensor matrix = tensor({1, 2, 3, 4}, {2, 2});
  const Tensor vector = tensor({1, 10}, {2});
  const Tensor bias = tensor({100, 200}, {2});
  const auto expect = [&](const ConstView& a, const ConstView& b, const Floats& expected) {
    Tensor out = full(0, {2});
    const MatmulPlan plan{ctx(), a.layout(), b.layout(), out.layout(), {.bias = bias.layout()}};
    const auto result_of = [&](const auto& first, const auto& second) {
      fill(ctx(), 0, out);
      plan.run(ctx(), first, second, out, {.bias = bias});
      return values(out);
    };
    EXPECT_EQ(result_of(a, b), expected);
    EXPECT_EQ(result_of(a, plan.prepare(ctx(), b)), expected);
    EXPECT_EQ(result_of(plan.prepare(ctx(), a, Input::first), b), expected);
  };
  expect(matrix, vector, {121, 243});
  expect(vector, matrix, {131, 242});
}

TEST_P(MatmulOfVectors, RefuseOperandsThatKeepTheDroppedDimension) {
  const Tensor matrix = full(1, {2, 3});
  const Tensor vector = full(1, {3});
  Tensor column = full(0, {2, 1});
  EXPECT_THAT([&] { matmul(ctx(), matrix, vector, column); }, refuses("out"));
  EXPECT_THAT([&] { product(matrix, vector, {.bias = column}); }, refuses("bias"));
}

GEMMET_ON_EVERY_DEVICE(MatmulOfVectors);

}  // namespace
}  // namespace gemmet::test
