// The kernels for small and skinny matrices, at sizes that take several steps and end in a partial
// one. Each case runs with every tile.

#include "core/dtypes.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;
using testing::StartsWith;
using namespace std::complex_literals;

class CudaSmallMatmul : public CudaTest {
 protected:
  void conform_exactly(const char* candidate, MatmulCase call) {
    call.is_exact = true;
    EXPECT_THAT(conform(ctx(), call), Contains(candidate));
  }

  /// Bits 0 to 2 of `mix` make a, b and out column-major.
  static MatmulCase ordered(DType dtype, const Dims& a, const Dims& b, unsigned mix) {
    const auto order = [&](unsigned bit, int rank) {
      return (mix & bit) != 0 ? column_major(rank) : Placement{};
    };
    return {dtype,
            a,
            b,
            order(1, a.size()),
            order(2, b.size()),
            order(4, std::max(a.size(), b.size()))};
  }
};

TEST_F(CudaSmallMatmul, BatchesOfEveryDtypeInEveryOrder) {
  unsigned mix = 0;
  for (const DType dtype : floating_dtypes) {
    for (const auto& [batch, m, n, k] : {std::array{1031, 3, 3, 3},
                                         {300, 4, 4, 4},
                                         {77, 8, 8, 8},
                                         {150, 5, 9, 7},
                                         {21, 17, 31, 19},
                                         {9, 32, 32, 32},
                                         {260, 13, 1, 13}}) {
      conform_exactly("small", ordered(dtype, {batch, m, k}, {batch, k, n}, mix++));
    }
  }
}

TEST_F(CudaSmallMatmul, TallByASmallMatrix) {
  unsigned mix = 0;
  for (const DType dtype : floating_dtypes) {
    for (const auto& [m, n, k] : {std::array{4099, 4, 4}, {1500, 7, 3}, {777, 32, 29}}) {
      conform_exactly("small", ordered(dtype, {m, k}, {k, n}, mix++));
      conform_exactly("small", ordered(dtype, {n, k}, {k, m}, mix));
    }
  }
}

TEST_F(CudaSmallMatmul, LongKOfEveryDtypeInEveryOrder) {
  unsigned mix = 0;
  for (const DType dtype : floating_dtypes) {
    for (const auto& [m, n, k] :
         {std::array{4, 4, 9001}, {1, 1, 20000}, {3, 7, 5003}, {16, 16, 2048}, {31, 18, 1999}}) {
      conform_exactly("small_split_k", ordered(dtype, {m, k}, {k, n}, mix++));
    }
  }
}

TEST_F(CudaSmallMatmul, ABlockTakesManySteps) {
  // It takes thousands of steps, which the variant with the shortest ones has at these sizes.
  conform_exactly("small", ordered(DType::f32, {140'001, 31}, {31, 30}, 5));
  conform_exactly("small", ordered(DType::f32, {32, 32}, {4301, 32, 31}, 0));
  conform_exactly("small_split_k", ordered(DType::f64, {5, 150'011}, {150'011, 3}, 1));
  conform_exactly("small_split_k", ordered(DType::f16, {600, 3, 2001}, {600, 2001, 2}, 0));
}

TEST_F(CudaSmallMatmul, TakesGapsOffsetsBroadcastsAndAnInnermostBatch) {
  const Placement interleaved{.order = {1, 2, 0}};
  for (const DType dtype : {DType::bf16, DType::f32, DType::c64}) {
    for (const Placement& placement : {Placement{.offset = 1}, Placement{.gap = 1}, interleaved}) {
      conform_exactly("small", {dtype, {500, 3, 5}, {500, 5, 3}, placement, placement, placement});
      conform_exactly("small_split_k",
                      {dtype, {2, 3, 2500}, {2, 2500, 3}, placement, placement, placement});
    }
    conform_exactly("small", {dtype, {6, 5}, {333, 5, 7}});
    conform_exactly("small", {dtype, {3, 1, 4, 5}, {200, 5, 2}});
    conform_exactly("small", {dtype, {3, 1500, 6}, {3, 6, 5}});
  }
}

TEST_F(CudaSmallMatmul, FusesEveryAddendAndConjugate) {
  for (const DType dtype : floating_dtypes) {
    for (unsigned mix = 0; mix < 4; ++mix) {
      const auto with_epilogue = [&](MatmulCase call) {
        call.wide_out = mix == 1 && detail::is_16_bit_float(dtype);
        call.device_scalars = mix == 2;
        call.bias = Term{};
        call.residual_is_out = mix == 3;
        if (mix != 3) call.residual = Term{};
        call.options = {.alpha = -0.5, .beta = 2};
        if (detail::is_complex(dtype)) {
          call.a.conjugate = (mix & 1U) != 0;
          call.b.conjugate = (mix & 2U) != 0;
          call.out.conjugate = mix == 1;
          call.options.alpha = 0.5 - 2i;
        } else {
          call.options.activation = Activation::relu();
        }
        return call;
      };
      conform_exactly("small", with_epilogue(ordered(dtype, {301, 5, 3}, {301, 3, 6}, 2 * mix)));
      conform_exactly("small", with_epilogue(ordered(dtype, {1201, 9}, {9, 8}, 2 * mix)));
      conform_exactly("small_split_k",
                      with_epilogue(ordered(dtype, {5, 1201}, {1201, 6}, 2 * mix)));
    }
  }
}

TEST_F(CudaSmallMatmul, RulesTakeManySmallMatricesAndLeaveAFewAlone) {
  const auto plan_for = [&](const Dims& a, const Dims& b) {
    return MatmulPlan{ctx(), {DType::f32, a}, {DType::f32, b}, {DType::f32, matmul_shape(a, b)}}
        .name();
  };
  EXPECT_THAT(plan_for({100'000, 5, 3}, {100'000, 3, 7}), StartsWith("small:"));
  EXPECT_THAT(plan_for({1'000'000, 6}, {6, 9}), StartsWith("small:"));
  EXPECT_THAT(plan_for({6, 1'000'000}, {1'000'000, 9}), StartsWith("small_split_k:"));
  EXPECT_EQ(plan_for({4, 24, 24}, {4, 24, 24}), "cublaslt");
  EXPECT_EQ(plan_for({1'000'000, 64}, {64, 64}), "cublaslt");
}

TEST_F(CudaSmallMatmul, ReachesBeyondTwoTo31Elements) {
  constexpr std::int64_t rows = (std::int64_t{1} << 29) + 3;
  Tensor tall = full(0, {rows, 4}, DType::f16);
  fill(ctx(), 2, tall.slice(0, rows - 2, rows));
  Tensor out = full(1, {rows, 4}, DType::f16);
  const Tensor threes = full(3, {4, 4}, DType::f16);
  matmul(ctx(), tall, threes, out);
  EXPECT_THAT(values(out.slice(0, rows - 2, rows)), testing::Each(24));
  Tensor sums = full(0, {4, 4});
  matmul(ctx(), tall.t(), out, sums);
  EXPECT_THAT(values(sums), testing::Each(2 * 2 * 24));
}

// Tiles overhang the matrices, and k blocks overhang k, into the next row or matrix.
TEST_F(CudaSmallMatmul, NanStaysInItsOwnRowAndMatrix) {
  for (const DType dtype : real_dtypes) {
    MatmulCase call{dtype, {40, 9, 7}, {40, 7, 10}};
    call.edit = [](const View& a, const View& b) {
      write(a, {3, 0, 0}, std::nan(""));
      write(a, {39, 8, 6}, INFINITY);
      write(b, {20, 0, 9}, std::nan(""));
    };
    conform_exactly("small", call);
    conform_exactly("small_split_k", call);
  }
}

}  // namespace
}  // namespace gemmet::test
