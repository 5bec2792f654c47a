// The kernels for packed weights, on shapes that reach each of their tilings.

#include "support/packed.hpp"

#include "support/device_test.hpp"
#include "support/hopper_test.hpp"

namespace gemmet::test {
namespace {

using CudaPacked = CudaTest;
using CudaHopperPacked = HopperTest;
using testing::Contains;

/// With f32 results, and a residual unless it has a gate.
std::set<std::string> conform_exactly(Context& ctx, std::int64_t rows, WeightsCase spec,
                                      bool is_gated = false, bool has_norm = false) {
  const auto [n, k] = std::pair{spec.shape[0], spec.shape[1]};
  spec.is_exact = true;
  FusedCase call{{rows % 2 == 0 ? DType::f16 : DType::bf16, {rows, k}, {k, n}}};
  call.product.wide_out = true;
  call.product.is_exact = true;
  call.product.residual_is_out = !is_gated;
  if (is_gated) call.gating = detail::Gating::apart;
  if (has_norm) call.norm = detail::NormKind::rms;
  RandomWeights b{spec};
  ++spec.seed;
  RandomWeights gate{spec};
  return conform(ctx, call, b, is_gated ? &gate : nullptr);
}

/// Short enough for racecheck.
TEST_F(CudaPacked, ASmallLayerInEveryLoop) {
  EXPECT_THAT(conform_exactly(ctx(), 2, {{72, 1216}, 4, 0}, true, true), Contains("mma"));
  EXPECT_THAT(conform_exactly(ctx(), 11, {{40, 1216}, 8, 32, Zeros::codes}), Contains("mma"));
  EXPECT_THAT(conform_exactly(ctx(), 35, {{21, 1216}, 4, 64, Zeros::floats}), Contains("mma"));
}

TEST_F(CudaPacked, ManyOutputsWrapTheStagesWithNoSplitOfK) {
  for (const std::int64_t rows : {1, 12, 31}) {
    const int bits = rows == 12 ? 8 : 4;
    EXPECT_THAT(conform_exactly(ctx(), rows, {{15001, 896}, bits, 128, Zeros::codes}, rows != 12,
                                rows == 1),
                Contains("mma"));
  }
}

TEST_F(CudaPacked, WithNoWorkspaceTheKernelGathersTheRows) {
  ctx().set_workspace_limit(0);
  for (const std::int64_t rows : {1, 6, 16, 70}) {
    EXPECT_THAT(conform_exactly(ctx(), rows, {{50, 1001}, rows == 6 ? 8 : 4, 0}), Contains("mma"));
    EXPECT_THAT(
        conform_exactly(ctx(), rows, {{50, 1280}, 4, 64, Zeros::codes, DType::f16, true}, true),
        Contains("mma"));
  }
}

TEST_F(CudaPacked, AGroupsSumsDoNotOverflowBeforeTheyAreScaled) {
  const std::vector<std::uint8_t> codes(128, 255);
  const Floats scale{0x1p-20F};
  const PackedWeights b =
      pack_weights(ctx(), ConstView{codes, {1, 128}}, ConstView{scale, {1, 1}}, {.bits = 8});
  const Tensor a = full(0x1p127, {1, 128}, DType::bf16);
  Tensor out = full(0, {1, 1});
  matmul(ctx(), a, b, out);
  EXPECT_THAT(values(out), testing::ElementsAre(127 * 0x1p114));
}

TEST_F(CudaHopperPacked, EveryTilingWrapsItsPipeline) {
  EXPECT_THAT(conform_exactly(ctx(), 65, {{300, 4736}, 4, 128, Zeros::codes}), Contains("hopper"));
  EXPECT_THAT(conform_exactly(ctx(), 130, {{140, 4704}, 8, 96}, true), Contains("hopper"));
  EXPECT_THAT(conform_exactly(ctx(), 257, {{200, 2560}, 4, 64, Zeros::floats}), Contains("hopper"));
}

TEST_F(CudaHopperPacked, RowTilesFillSeveralBands) {
  EXPECT_THAT(conform_exactly(ctx(), 2401, {{520, 128}, 4, 32}), Contains("hopper"));
}

}  // namespace
}  // namespace gemmet::test
