// Small inputs of the kinds that have broken other libraries, each with its exact result.

#include <cmath>
#include <numeric>

#include "support/candidates.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

Floats counting(int count, float first = 1) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Floats identity(int size) {
  Floats values(static_cast<std::size_t>(size) * size);
  for (std::size_t at = 0; at < values.size(); at += size + 1) values[at] = 1;
  return values;
}

class KnownFaults : public DeviceTest {
 protected:
  View restrided(Tensor& storage, const Dims& shape, const Dims& strides, std::int64_t offset = 0) {
    return {ctx().device(), storage.data(), storage.layout().span_bytes(),
            Layout{storage.dtype(), shape, strides}, offset};
  }

  std::string plan_for(const ConstView& a, const ConstView& b, const ConstView& out) {
    return MatmulPlan{ctx(), a.layout(), b.layout(), out.layout()}.name();
  }
  static auto copies_nothing() { return testing::AnyOf("openblas", "cublaslt", "rocblas", "gemv"); }

  /// Every candidate, and the rules' choice, must give `right` everywhere.
  void expect_all(const ConstView& a, const ConstView& b, DType out_dtype, float right) {
    Tensor out = full(-1, matmul_shape(a.shape(), b.shape()), out_dtype);
    const detail::Call call = watched(ctx(), [&] { matmul(ctx(), a, b, out); });
    EXPECT_THAT(values(out), Each(right));
    for (const Way& way : ways_to_run(ctx(), call, false)) {
      fill(ctx(), -1, out);
      way.run(nullptr);
      EXPECT_THAT(values(out), Each(right)) << way.plan->name();
    }
  }
};

TEST_P(KnownFaults, EveryMixOfRowAndColumnMajor) {
  for (unsigned mix = 0; mix < 8; ++mix) {
    const auto layout = [&](unsigned bit, const Dims& shape) {
      return (mix & bit) != 0 ? Layout::column_major(DType::f32, shape) : Layout{DType::f32, shape};
    };
    const Tensor a = tensor(counting(6), layout(1, {2, 3}));
    const Tensor b = tensor(counting(12), layout(2, {3, 4}));
    Tensor out = ctx().empty(layout(4, {2, 4}));
    matmul(ctx(), a, b, out);
    EXPECT_THAT(values(out), ElementsAre(38, 44, 50, 56, 83, 98, 113, 128)) << mix;
    EXPECT_THAT(plan_for(a, b, out), copies_nothing());
  }
}

TEST_P(KnownFaults, TheStrideOfASingleRowMeansNothing) {
  Tensor storage = tensor(counting(6), {6});
  for (const int stride : {24, 1, 0}) {
    const View a = restrided(storage, {1, 3}, {stride, 1});
    const View b = restrided(storage, {3, 2}, {1, 3});
    Tensor out = full(0, {1, 2});
    matmul(ctx(), a, b, out);
    EXPECT_THAT(values(out), ElementsAre(14, 32));
    EXPECT_THAT(plan_for(a, b, out), copies_nothing());
  }
}

TEST_P(KnownFaults, AVectorByAConjugatedMatrixIsLeftToTheVendor) {
  const Layout row{DType::c64, {1, 40}};
  const MatmulPlan plan{ctx(), row, Layout{DType::c64, {40, 40}}, row, {.conjugate_b = true}};
  EXPECT_THAT(plan.name(), copies_nothing());
  EXPECT_FALSE(conform(ctx(), MatmulCase{DType::c64, {1, 40}, {40, 40}, {}, {.conjugate = true}})
                   .contains("stage"));
}

TEST_P(KnownFaults, ABlockAtAnOffset) {
  Tensor storage = tensor(counting(12, 0), {12});
  const View a = restrided(storage, {2, 2}, {6, 1}, 2);
  const Tensor b = tensor(counting(4), {2, 2});
  Tensor out = full(0, {2, 2});
  matmul(ctx(), a, b, out);
  EXPECT_THAT(values(out), ElementsAre(11, 16, 35, 52));
  EXPECT_THAT(plan_for(a, b, out), copies_nothing());
}

TEST_P(KnownFaults, AnEmptySumStillScalesOut) {
  const Tensor a = ctx().empty(DType::f32, {3, 0});
  const Tensor b = ctx().empty(DType::f32, {0, 3});
  Tensor out = full(2, {3, 3});
  for (const auto& [beta, right] : {std::pair{1.0, 2}, {0.5, 1}, {0.0, 0}}) {
    matmul(ctx(), a, b, out, {.beta = beta});
    EXPECT_THAT(values(out), Each(right));
  }
}

TEST_P(KnownFaults, AnEmptySliceIsNotRead) {
  for (const auto& [input, output] :
       {std::pair{DType::f32, DType::f32}, {DType::i8, DType::i32}, {DType::i8, DType::f32}}) {
    if (input == DType::i8 && GetParam().kind() == DeviceKind::rocm) continue;
    const Tensor whole = full(5, {16, 16}, input);
    Tensor out = full(2, {4, 4}, output);
    const ConstView none = whole.slice(0, 0, 4).slice(1, 0, 0);
    matmul(ctx(), none, none.t(), out, {.alpha = output == DType::i32 ? 1.0F : INFINITY});
    EXPECT_THAT(values(out), Each(0)) << to_string(input) << " to " << to_string(output);
  }
}

TEST_P(KnownFaults, AnEmptyBatchPlansNothing) {
  const Tensor x = ctx().empty(DType::f32, {0, 3, 3, 3});
  const Tensor w = full(1, {3, 3, 3, 3});
  Tensor out = ctx().empty(DType::f32, conv_shape(x.shape(), w.shape()));
  EXPECT_EQ(out.shape(), (Dims{0, 3, 1, 1}));
  ctx().clear_plan_cache();
  conv(ctx(), x, w, out);
  EXPECT_EQ(ctx().cached_plan_count(), 0);
}

TEST_P(KnownFaults, BetaOfZeroDoesNotReadOut) {
  const Tensor a = tensor({1, 2}, {1, 2});
  const Tensor b = tensor({3, 4}, {2, 1});
  const Tensor zero = tensor({0}, {1});
  for (const Scalar& beta : {Scalar{0}, Scalar{zero}}) {
    Tensor out = full(NAN, {1, 1});
    matmul(ctx(), a, b, out, {.beta = beta});
    EXPECT_THAT(values(out), ElementsAre(11));
  }
}

TEST_P(KnownFaults, BiasBroadcastsTheSameInBothOrders) {
  const Tensor zeros = full(0, {2, 2});
  const Tensor bias = tensor({1, 2}, {2});
  const Tensor too_long = full(1, {3});
  for (const Layout& layout : {zeros.layout(), Layout::column_major(DType::f32, {2, 2})}) {
    Tensor out = ctx().empty(layout);
    matmul(ctx(), zeros, zeros, out, {.bias = bias});
    EXPECT_THAT(values(out), ElementsAre(1, 2, 1, 2));
    matmul(ctx(), zeros, zeros, out, {.bias = bias.reshape({2, 1})});
    EXPECT_THAT(values(out), ElementsAre(1, 1, 2, 2));
    EXPECT_THAT([&] { matmul(ctx(), zeros, zeros, out, {.bias = too_long}); }, refuses("bias"));
  }
}

TEST_P(KnownFaults, BiasOnOneRowAndOnTwo) {
  const Tensor x = tensor({1, 2, 3, 1, 2, 3}, {2, 3});
  const Tensor w = tensor(identity(3), {3, 3});
  const Tensor bias = tensor({10, 20, 30}, {3});
  Tensor out = full(0, {2, 3});
  matmul(ctx(), x.slice(0, 0, 1), w, out.slice(0, 0, 1), {.bias = bias});
  EXPECT_THAT(values(out), ElementsAre(11, 22, 33, 0, 0, 0));
  matmul(ctx(), x, w, out, {.bias = bias});
  EXPECT_THAT(values(out), ElementsAre(11, 22, 33, 11, 22, 33));
}

TEST_P(KnownFaults, UnevenPaddingAndTrueConvolution) {
  GEMMET_SKIP_ON_AMD("conv");
  const Tensor x = tensor({1, 2, 3, 4}, {1, 1, 4});
  const Tensor w = tensor({1, 10}, {1, 1, 2});
  Tensor out = full(0, {1, 1, 4});
  conv(ctx(), x, w, out, {.padding = Padding::before_after(0, 1)});
  EXPECT_THAT(values(out), ElementsAre(21, 32, 43, 4));
  conv(ctx(), x, w, out, {.padding = Padding::before_after(1, 0)});
  EXPECT_THAT(values(out), ElementsAre(10, 21, 32, 43));
  conv(ctx(), x, w, out, {.padding = Padding::before_after(1, 0), .mode = ConvMode::convolution});
  EXPECT_THAT(values(out), ElementsAre(1, 12, 23, 34));
}

TEST_P(KnownFaults, FusedReluKeepsNan) {
  GEMMET_SKIP_ON_AMD("ReLU");
  for (const DType dtype : real_dtypes) {
    const Tensor x = tensor({NAN, -1, 2}, {1, 3, 1}, dtype);
    const Tensor one = full(1, {1, 1, 1}, dtype);
    Tensor out = full(7, {1, 3, 1}, dtype);
    matmul(ctx(), x, one, out, {.activation = Activation::relu()});
    EXPECT_THAT(values(out), ElementsAre(IsNan(), 0, 2));
    out = full(7, {1, 1, 3}, dtype);
    conv(ctx(), x.t(), one, out, {.activation = Activation::relu()});
    EXPECT_THAT(values(out), ElementsAre(IsNan(), 0, 2));
  }
}

TEST_P(KnownFaults, SigmoidThatTheVendorCannotFuse) {
  GEMMET_SKIP_ON_AMD("conv");
  const Tensor zeros = full(0, {1, 2, 2, 2});
  const Tensor w = full(1, {2, 2, 3, 3});
  Tensor out = full(7, {1, 2, 2, 2});
  conv(ctx(), zeros, w, out, {.activation = Activation::sigmoid(), .padding = 1});
  EXPECT_THAT(values(out), Each(0.5));
}

TEST_P(KnownFaults, AnAlignedPlanIsNotReusedAtAnOffset) {
  constexpr int count = 64 * 64;
  Tensor ones = full(1, {count + 4}, DType::f16);
  for (const int offset : {0, 1, 2, 4}) {
    for (int moved = 0; moved < 5; ++moved) {
      const auto at = [&](int operand) { return moved == operand || moved == 4 ? offset : 0; };
      Tensor storage = full(0, {count + 4}, DType::f16);
      const View out = restrided(storage, {64, 64}, {64, 1}, at(2));
      matmul(ctx(), restrided(ones, {64, 64}, {64, 1}, at(0)),
             restrided(ones, {64, 64}, {64, 1}, at(1)), out,
             {.bias = restrided(ones, {64}, {1}, at(3))});
      EXPECT_THAT(values(out), Each(65)) << "operand " << moved << " offset " << offset;
    }
  }
}

TEST_P(KnownFaults, PartialSumsDoNotOverflowF16) {
  const Tensor a = full(16, {64, 4096}, DType::f16);
  Floats b_values(std::size_t{4096} * 64, 16);
  std::fill(b_values.begin() + (std::ptrdiff_t{2048} * 64), b_values.end(), -16);
  const Tensor b = tensor(b_values, {4096, 64}, DType::f16);
  expect_all(a, b, DType::f16, 0);
}

TEST_P(KnownFaults, PartialSumsAreNotRoundedToBf16) {
  const Tensor a = full(1, {16, 8192}, DType::bf16);
  Floats b_values(std::size_t{8192} * 16, 0);
  std::fill_n(b_values.begin(), 257 * 16, 1);
  std::fill_n(b_values.rbegin(), 256 * 16, -1);
  const Tensor b = tensor(b_values, {8192, 16}, DType::bf16);
  expect_all(a, b, DType::bf16, 1);
}

TEST_P(KnownFaults, F32IsNotTf32) {
  const Tensor a = full(1024.5, {256, 256});
  const Tensor eye = tensor(identity(256), {256, 256});
  expect_all(a, eye, DType::f32, 1024.5);
  if (GetParam().kind() == DeviceKind::rocm) return;
  for (const Dims& order : {Dims{0, 1, 2, 3}, Dims{0, 3, 1, 2}}) {
    for (const int padding : {0, 1}) {
      const int side = 16 + (2 * padding);
      Tensor out = full(0, order[1] == 1 ? Dims{1, 256, side, side} : Dims{1, side, side, 256});
      const ConstView x = a.reshape(order[1] == 1 ? Dims{1, 256, 16, 16} : Dims{1, 16, 16, 256});
      conv(ctx(), x.permute(order), eye.reshape({256, 256, 1, 1}), out.permute(order),
           {.padding = padding});
      EXPECT_THAT(values(out.permute(order).slice(2, padding, 16).slice(3, padding, 16)),
                  Each(1024.5));
    }
  }
}

TEST_P(KnownFaults, ASumThatNoSplitDivides) {
  constexpr int k = 100003;
  const Tensor ones = full(1, {8, k}, DType::f16);
  expect_all(ones, ones.t(), DType::f32, k);
}

TEST_P(KnownFaults, ALongSumGivesTheSameBitsEveryTime) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    Array a{ctx(), dtype, {8, 65536}, {}, 1};
    Array b{ctx(), dtype, {65536, 8}, {}, 2};
    Tensor out = ctx().empty(DType::f32, {8, 8});
    matmul(ctx(), a.on_device(), b.on_device(), out);
    const Floats first = values(out);
    for (int time = 1; time < 100; ++time) {
      matmul(ctx(), a.on_device(), b.on_device(), out);
      ASSERT_EQ(values(out), first);
    }
  }
}

GEMMET_ON_EVERY_DEVICE(KnownFaults);

}  // namespace
}  // namespace gemmet::test
