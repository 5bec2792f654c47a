// The kernel of a decoding step's products, in each of its tilings.

#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"
#include "support/fused_matmul.hpp"
#include "support/hopper_test.hpp"

namespace gemmet::test {
namespace {

using detail::Gating;
using detail::NormKind;
using CudaStreamed = HopperTest;
using testing::Contains;

FusedCase exact_layer(std::int64_t rows, std::int64_t n, std::int64_t k) {
  FusedCase call{{rows % 2 == 0 ? DType::f16 : DType::bf16, {rows, k}, {k, n}}};
  call.product.b = column_major();
  call.product.wide_out = true;
  call.product.is_exact = true;
  return call;
}

/// Short enough for racecheck.
TEST_F(CudaStreamed, ASmallLayerInEveryTiling) {
  FusedCase call = exact_layer(2, 1100, 576);
  call.norm = NormKind::rms;
  call.gating = Gating::second_half;
  EXPECT_THAT(conform(ctx(), call), Contains("streamed"));
  EXPECT_THAT(conform(ctx(), exact_layer(11, 21, 576).product), Contains("streamed"));
}

TEST_F(CudaStreamed, EveryCountOfRowTilesIsExact) {
  for (const std::int64_t rows : {1, 8, 11, 32, 33, 64}) {
    for (const Gating gating : {Gating::none, Gating::first_half}) {
      FusedCase call = exact_layer(rows, rows < 32 ? 1101 : 301, 1088);
      call.gating = gating;
      call.product.residual_is_out = gating == Gating::none;
      EXPECT_THAT(conform(ctx(), call), Contains("streamed"));
    }
  }
}

TEST_F(CudaStreamed, ABlockTakesOneTileAfterAnother) {
  for (const std::int64_t rows : {2, 9}) {
    FusedCase call = exact_layer(rows, 17001, 64);
    call.product.bias = Term{};
    EXPECT_THAT(conform(ctx(), call), Contains("streamed"));
    call.gating = Gating::apart;
    call.has_gate_bias = true;
    if (rows == 2) call.norm = NormKind::rms;
    EXPECT_THAT(conform(ctx(), call), Contains("streamed"));
  }
}

TEST_F(CudaStreamed, ANormOfLongRowsIsExact) {
  for (const std::int64_t rows : {1, 3, 8}) {
    FusedCase call = exact_layer(rows, 40, 4160);
    call.norm = rows == 1 ? NormKind::rms : NormKind::layer;
    call.norm_scale = Placement{};
    if (rows > 1) call.norm_bias = Placement{};
    call.wide_norm = rows != 3;
    EXPECT_THAT(conform(ctx(), call), Contains("streamed"));
  }
}

TEST_F(CudaStreamed, TheWeightsMayBeTheFirstOperand) {
  MatmulCase call{DType::bf16, {300, 576}, {576, 12}, {}, column_major()};
  call.bias = call.residual = Term{};
  call.is_exact = true;
  EXPECT_THAT(conform(ctx(), call), Contains("streamed"));
}

TEST_F(CudaStreamed, RandomLayers) {
  Draw draw{213};
  for (unsigned done = 0; done < draw_count() / 10 && !HasFailure(); ++done) {
    const std::int64_t rows = draw.between(1, draw.one_in(2) ? 8 : 64);
    const std::int64_t n = draw.between(rows, 400);
    FusedCase call = exact_layer(rows, n, 64 * draw.between(1, 11));
    MatmulCase& product = call.product;
    product.is_exact = false;
    product.a.gap = draw.among({0, 8});
    product.b.gap = draw.among({0, 24});
    product.out = draw.placement(2, {}, false);
    draw.epilogue(product, {rows, n});
    if (rows <= 8) call.norm = draw.among({NormKind::none, NormKind::rms, NormKind::layer});
    if (!draw.one_in(4)) call.norm_scale = Placement{};
    if (call.norm == NormKind::layer && draw.one_in(2)) call.norm_bias = Placement{};
    call.wide_norm = draw.one_in(2);
    if (!product.residual && !product.residual_is_out && product.options.beta.value() == 0.0) {
      call.gating = draw.among({Gating::apart, Gating::first_half, Gating::second_half});
      call.has_gate_bias = draw.one_in(2);
    }
    EXPECT_THAT(conform(ctx(), call), Contains("streamed"));
  }
}

TEST_F(CudaStreamed, RowsMoreThanTwoTo31Apart) {
  constexpr std::int64_t stride = (std::int64_t{1} << 31U) + 1024;
  Tensor storage;
  try {
    storage = ctx().empty(DType::bf16, {stride + 1024});
  } catch (const OutOfMemory& shortage) {
    GTEST_SKIP() << shortage.what();
  }
  const auto rows = [&](std::int64_t columns, std::int64_t offset) {
    return View{ctx().device(), storage.data(), storage.layout().span_bytes(),
                Layout{DType::bf16, {2, columns}, {stride, 1}}, offset};
  };
  const View x = rows(64, 0);
  const View weights = rows(64, 64);
  const View out = rows(2, 128);
  const Tensor signs = tensor({2, -2}, {2, 1}, DType::bf16);
  const Tensor sizes = tensor({1, 2}, {2, 1}, DType::bf16);
  ctx().copy(signs.broadcast_to({2, 64}), x);
  ctx().copy(sizes.broadcast_to({2, 64}), weights);
  const detail::Call call = watched(ctx(), [&] {
    matmul(
        ctx(), x, weights.t(), out,
        {.activation = Activation::relu(), .norm = InputNorm{.epsilon = 0}, .gate = weights.t()});
  });
  const std::vector<Way> ways = ways_to_run(ctx(), call, false);
  EXPECT_THAT(ways, Contains(testing::Field(&Way::candidate, "streamed")));
  for (const Way& way : ways) {
    fill(ctx(), 7, out);
    way.run(nullptr);
    EXPECT_THAT(values(out), testing::ElementsAre(64 * 64, 128 * 128, 0, 0)) << way.plan->name();
  }
}

/// Each product may start before the kernels ahead of it have ended, and must still see all that
/// they wrote, to its weights too.
TEST_F(CudaStreamed, AChainOfProductsSeesEveryEarlierWrite) {
  constexpr std::int64_t size = 2048;
  Tensor weights = full(0, {size, size}, DType::bf16);
  Tensor x = full(1, {4, size}, DType::bf16);
  Tensor y = full(0, {4, size}, DType::bf16);
  Tensor total = full(0, {4, size});
  for (int turn = 0; turn < 40; ++turn) {
    fill(ctx(), (turn % 2 == 0 ? 2.0 : 1.0) / size, weights);
    matmul(ctx(), x, weights.t(), y, {.norm = InputNorm{.epsilon = 0}});
    matmul(ctx(), y, weights.t(), x, {.gate = weights.t()});
    matmul(ctx(), x, weights.t(), total, {.residual = total});
  }
  EXPECT_THAT(values(total), testing::Each(20 * (32 + 1)));
}

}  // namespace
}  // namespace gemmet::test
