// The kernel for a tall a and a b that fits shared memory. The data are exact.

#include <cmath>
#include <gemmet/vendor/cuda.hpp>

#include "backends/cuda/gemm/short_k/tiling.hpp"
#include "support/candidates.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;
using testing::Not;

class CudaShortK : public CudaTest {
 protected:
  static constexpr std::array dtypes{DType::f16, DType::bf16, DType::f32};

  template <class Call>
  std::set<std::string> conform_exactly(Call call) {
    call.is_exact = true;
    call.options.precision = Precision::tf32;
    return conform(ctx(), call);
  }
};

// k and n are odd, even and whole vectors, and b is copied in each size of piece.
TEST_F(CudaShortK, TakesEveryParityOfKAndN) {
  for (const DType dtype : dtypes) {
    for (const auto& [m, n, k] : {std::array{77, 39, 2},
                                  {33, 1, 7},
                                  {101, 6, 35},
                                  {64, 72, 24},
                                  {1, 17, 33},
                                  {130, 264, 64},
                                  {95, 50, 18},
                                  {70, 9, 1}}) {
      for (const Placement& b : {Placement{}, column_major()}) {
        MatmulCase call{dtype, {m, k}, {k, n}, {}, b};
        // A NaN starts a row, where the last step of the row before runs on to.
        call.edit = [](const View& a, const View& own_b) {
          write(a, {a.shape()[0] / 2, 0}, std::nan(""));
          write(own_b, {own_b.shape()[0] - 1, 0}, INFINITY);
        };
        EXPECT_THAT(conform_exactly(call), Contains("short_k"));
      }
    }
  }
}

TEST_F(CudaShortK, FusesABiasAndOneAddend) {
  for (const DType dtype : dtypes) {
    for (const std::int64_t n : {21, 22, 296}) {
      for (int mix = 0; mix < 4; ++mix) {
        MatmulCase call{dtype, {75, 11}, {11, n}};
        call.bias = Term{};
        call.device_scalars = mix == 1;
        call.residual_is_out = mix == 2;
        if (mix == 3) call.residual = Term{};
        call.options = {.alpha = -0.5, .beta = mix < 2 ? 2 : 0, .activation = Activation::relu()};
        EXPECT_THAT(conform_exactly(call), Contains("short_k"));
      }
    }
  }
}

TEST_F(CudaShortK, TakesGapsOnlyOfWholeVectors) {
  const Placement vector_gap{.gap = 8};
  const Placement odd_gap{.gap = 1};
  EXPECT_THAT(
      conform_exactly(MatmulCase{DType::f16, {90, 24}, {24, 40}, vector_gap, odd_gap, vector_gap}),
      Contains("short_k"));
  EXPECT_THAT(conform_exactly(MatmulCase{DType::f16, {90, 23}, {23, 40}, odd_gap}),
              Not(Contains("short_k")));
  EXPECT_THAT(conform_exactly(MatmulCase{DType::f16, {90, 24}, {24, 40}, {}, {}, odd_gap}),
              Not(Contains("short_k")));
}

TEST_F(CudaShortK, RunsChannelsLastPointwiseLayers) {
  for (const DType dtype : dtypes) {
    ConvCase call{dtype, {3, 13, 7, 5}, {27, 13, 1, 1}, channels_last(), {}, channels_last()};
    call.bias = Term{};
    call.residual = Term{.placement = channels_last()};
    call.options.activation = Activation::relu();
    EXPECT_THAT(conform_exactly(call), Contains("short_k"));
  }
}

TEST_F(CudaShortK, RulesTakeThinUnalignedProductsAndLeaveWideOnes) {
  const auto plan_for = [&](std::int64_t m, std::int64_t n, std::int64_t k) {
    return MatmulPlan{ctx(), {DType::f16, {m, k}}, {DType::f16, {k, n}}, {DType::f16, {m, n}}}
        .name();
  };
  EXPECT_THAT(plan_for(300'000, 90, 21), testing::StartsWith("short_k:"));
  const bool is_hopper = vendor::cuda::properties(0).compute_capability.major == 9;
  EXPECT_EQ(plan_for(300'000, 256, 128), is_hopper ? "hopper:a128t" : "cublaslt");
}

// Enough rows that every tiling wraps its pipeline, and ends in a partial tile.
TEST_F(CudaShortK, EveryTilingWrapsItsPipeline) {
  constexpr std::int64_t m = 1'100'003;
  for (const DType dtype : {DType::f16, DType::f32}) {
    Array a{ctx(), dtype, {m, 3}, {}, 1};
    Array b{ctx(), dtype, {3, 5}, {}, 2};
    Array residual{ctx(), dtype, {m, 5}, {}, 3};
    Array out{ctx(), dtype, {m, 5}, {}, 4};
    for (Array* array : {&a, &b, &residual, &out}) {
      array->make_integers(9);
      array->reset();
    }
    MatmulOptions options{.residual = residual.initial(), .precision = Precision::tf32};
    const std::vector<Output> outputs{expecting(
        out,
        [&](const Dims& index) {
          return reference::matmul(a.initial(), b.initial(), out.initial(), options, index);
        },
        20'000)};
    expect_no_tolerance(outputs.front());
    options.residual = residual.on_device();
    const detail::Call call = watched(
        ctx(), [&] { matmul(ctx(), a.on_device(), b.on_device(), out.on_device(), options); });

    detail::ContextState& state = detail::ContextState::of(ctx());
    const detail::DeviceScope scope{state.backend()};
    std::vector<std::string> names;
    for (const auto& tiling : detail::cuda::short_k_tilings(
             *call.problem->as<detail::MatmulProblem>(), state.backend().traits())) {
      names.push_back(tiling.name());
    }
    verify_variants(ctx(), call, "short_k", names, outputs);
  }
}

}  // namespace
}  // namespace gemmet::test
