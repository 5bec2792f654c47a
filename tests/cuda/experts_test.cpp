// The kernels of a mixture of experts, at the edges of their tiles, pipelines and tables. Each case
// runs under every candidate and tiling.

#include "support/grouped_case.hpp"
#include "support/hopper_test.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;

class CudaExperts : public CudaTest {
 protected:
  std::set<std::string> check(const GroupedCase& call) {
    return GroupedArrays{ctx(), call}.conform();
  }
};

class CudaHopperExperts : public HopperTest {
 protected:
  void check(const GroupedCase& call) {
    EXPECT_THAT(GroupedArrays(ctx(), call).conform(), Contains("hopper"));
  }
};

/// A group for each count of 16-row units that a tile can have, most with a ragged last one.
std::vector<std::int64_t> every_tile_height() {
  std::vector<std::int64_t> sizes;
  for (std::int64_t units = 1; units <= 16; ++units) {
    sizes.push_back((16 * units) - (units * 7 % 16));
  }
  return sizes;
}

TEST_F(CudaHopperExperts, EveryTileHeightIsExactInEachDtypeAndOrderOfTheWeights) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const Placement& w : {k_major_stack(), Placement{}}) {
      check({.dtype = dtype,
             .sizes = every_tile_height(),
             .spare_rows = 9,
             .n = 136,
             .k = 136,
             .w = w,
             .is_exact = true});
    }
  }
}

TEST_F(CudaHopperExperts, EveryTileHeightIsGatheredAndGated) {
  GroupedCase call{.sizes = every_tile_height(),
                   .n = 76,
                   .k = 72,
                   .x = {.gap = 8},
                   .w = k_major_stack(),
                   .out = {.offset = 1},
                   .gate = GroupedGate::apart,
                   .bias = Term{},
                   .gate_bias = Term{},
                   .activation = Activation::relu(),
                   .is_exact = true};
  check(call);
  call.takes_from = 300;
  call.wide_out = true;
  check(call);
}

TEST_F(CudaHopperExperts, ThePipelineWrapsOverTilesOfEveryDepth) {
  for (const std::int64_t k : {8, 712}) {
    GroupedCase call{
        .sizes = {}, .spare_rows = 300, .n = 648, .k = k, .w = k_major_stack(), .is_exact = true};
    for (int group = 0; group < (k == 8 ? 150 : 12); ++group) {
      call.sizes.push_back(group % 3 == 0 ? group % 5 : (group * 131) % (k == 8 ? 100 : 1400));
    }
    check(call);
    call.takes_from = 50;
    call.bias = Term{};
    check(call);
  }
}

TEST_F(CudaHopperExperts, AGroupOfSeveralBands) {
  check({.sizes = {5, 2700, 0}, .n = 392, .k = 64, .is_exact = true});
}

TEST_F(CudaHopperExperts, TakenRowsMayBeCopiedFirst) {
  const GroupedCase call{
      .sizes = {70, 0, 9}, .spare_rows = 5, .n = 64, .k = 1096, .takes_from = 30, .is_exact = true};
  EXPECT_THAT(GroupedArrays(ctx(), call).conform(), Contains("take"));
}

TEST_F(CudaExperts, GroupsOfSeveralWindowsAreFound) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    GroupedCase call{
        .dtype = dtype, .sizes = {}, .spare_rows = 3, .n = 8, .k = 8, .is_exact = true};
    call.sizes.assign(640, 0);
    for (const int group : {3, 127, 128, 129, 255, 512, 639}) call.sizes[group] = 1 + (group % 70);
    check(call);
    call.sizes.assign(10'000, 1);
    check(call);
  }
}

TEST_F(CudaExperts, UnalignedOperandsWrapThePipeline) {
  for (const DType dtype : real_dtypes) {
    for (const Placement& w : {k_major_stack(), Placement{}}) {
      GroupedCase call{.dtype = dtype,
                       .sizes = {130, 0, 17, 65},
                       .n = 133,
                       .k = 331,
                       .x = {.offset = 1},
                       .w = w,
                       .is_exact = true};
      check(call);
      // Pairs of elements are aligned.
      call.n = 134;
      call.k = 330;
      call.x = {};
      EXPECT_THAT(check(call),
                  Contains(dtype == DType::f16 || dtype == DType::bf16 ? "mma" : "fma"));
    }
  }
}

TEST_F(CudaExperts, UnalignedRowsAreStaged) {
  EXPECT_THAT(check({.sizes = {40, 3}, .n = 64, .k = 77, .takes_from = 20, .is_exact = true}),
              Contains("stage"));
}

TEST_F(CudaExperts, TokensOfFewRowsAndOfMoreThanTheirSlotsAreCombined) {
  for (const DType dtype : {DType::bf16, DType::f64}) {
    for (const std::int64_t tokens : {1, 40, 700}) {
      check({.dtype = dtype,
             .sizes = {700, 0, 600},
             .spare_rows = 40,
             .n = tokens == 40 ? 131 : 136,
             .k = 8,
             .residual_is_out = true,
             .puts_into = tokens,
             .row_weights = dtype,
             .is_exact = true});
    }
  }
}

}  // namespace
}  // namespace gemmet::test
