// Context::item, and select on Tensors.

#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;
using Complex = std::complex<double>;

class Item : public DeviceTest {};

TEST_P(Item, ReadsEveryDtype) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64, DType::i8, DType::u8,
                            DType::i32, DType::i64, DType::f8_e4m3, DType::f8_e5m2}) {
    const Tensor matrix = tensor({1, 2, 3, 4, 5, 6}, {2, 3}, dtype);
    EXPECT_EQ(ctx().item(matrix.select(0, 1).select(0, -1)), 6) << to_string(dtype);
    EXPECT_EQ(ctx().item<int>(matrix.slice(0, 0, 1).slice(1, 1, 2)), 2) << to_string(dtype);
  }
}

TEST_P(Item, KeepsEveryBitOfAnInteger) {
  const std::vector<std::int64_t> given{INT64_MIN + 1, (std::int64_t{1} << 53) + 1};
  const Tensor integers = ctx().upload(ConstView{given});
  EXPECT_EQ(ctx().item<std::int64_t>(integers.select(0, 0)), given[0]);
  EXPECT_EQ(ctx().item<std::int64_t>(integers.select(0, 1)), given[1]);
}

TEST_P(Item, ConvertsAsCopyDoes) {
  const Tensor numbers = tensor({2.5, 300, 2049}, {3});
  EXPECT_EQ(ctx().item<std::int32_t>(numbers.select(0, 0)), 2);
  EXPECT_EQ(ctx().item<std::int8_t>(numbers.select(0, 1)), 127);
  EXPECT_EQ(float{ctx().item<Float16>(numbers.select(0, 2))}, 2048);
  EXPECT_EQ(ctx().item<Complex>(numbers.select(0, 0)), 2.5);
}

TEST_P(Item, ReadsComplexNumbersAndTheirConjugates) {
  const std::vector<std::complex<float>> given{{1, 2}};
  const Tensor number = ctx().upload(ConstView{given});
  EXPECT_EQ(ctx().item<Complex>(number), (Complex{1, 2}));
  EXPECT_EQ(ctx().item<Complex>(number.conj()), (Complex{1, -2}));
  EXPECT_EQ(ctx().item(number.imag()), 2);
  EXPECT_THAT([&] { ctx().item(number); }, refuses("element", "complex"));
}

TEST_P(Item, WaitsForEnqueuedWork) {
  const Tensor ones = full(1, {1 << 16});
  Tensor sum = full(0, {});
  blas::asum(ctx(), ones, sum);
  EXPECT_EQ(ctx().item(sum), 1 << 16);
  Floats on_host{0};
  ctx().copy(sum, View{on_host, Dims{}});
  EXPECT_EQ(ctx().item(ConstView{on_host}), 1 << 16);
}

TEST_P(Item, RefusesAnyOtherCountOrDevice) {
  Tensor pair = full(1, {2});
  EXPECT_THAT([&] { ctx().item(pair); }, refuses("element", "one element"));
  EXPECT_THAT([&] { ctx().item(pair.slice(0, 0, 0)); }, refuses("element", "one element"));
  const ConstView elsewhere{Device::cuda(99), pair.data(), 4, Layout{DType::f32, {}}};
  EXPECT_THAT([&] { ctx().item(elsewhere); }, refuses("element", "cuda:99"));
}

TEST_P(Item, IsRefusedDuringCapture) {
  if (GetParam() != Device::cuda()) GTEST_SKIP() << "only NVIDIA's Graph captures";
  const Tensor one = full(1, {});
  EXPECT_THAT([&] { return Graph(ctx(), [&] { ctx().item(one); }); },
              testing::ThrowsMessage<Unsupported>(testing::HasSubstr("item")));
  EXPECT_EQ(ctx().item(one), 1);
}

TEST_P(Item, ASelectedColumnOfATensorIsWritable) {
  Tensor matrix = full(0, {2, 3});
  const Tensor column = tensor({7, 8}, {2});
  ctx().copy(column, matrix.select(1, 1));
  EXPECT_THAT(values(matrix), ElementsAre(0, 7, 0, 0, 8, 0));
}

GEMMET_ON_EVERY_DEVICE(Item);

}  // namespace
}  // namespace gemmet::test
