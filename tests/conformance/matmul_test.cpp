#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using Matmul = DeviceTest;
using namespace std::complex_literals;

TEST_P(Matmul, EveryDtypeInEveryOrder) {
  for (const DType dtype : floating_dtypes) {
    for (unsigned mix = 0; mix < 8; ++mix) {
      const auto order = [&](unsigned bit) {
        return (mix & bit) != 0 ? column_major() : Placement{};
      };
      conform(ctx(), MatmulCase{dtype, {24, 40}, {40, 16}, order(1), order(2), order(4)});
      conform(ctx(), MatmulCase{dtype, {19, 37}, {37, 21}, order(1), order(2), order(4)});
    }
  }
}

TEST_P(Matmul, EveryActivationWithBiasAndResidual) {
  for (const DType dtype : real_dtypes) {
    for (const Activation activation : every_activation()) {
      MatmulCase call{dtype, {16, 48}, {48, 24}};
      call.options.activation = activation;
      conform(ctx(), call);
      call.bias = call.residual = Term{};
      conform(ctx(), call);
    }
  }
}

TEST_P(Matmul, SixteenBitInputsGiveF32) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const int n : {32, 33}) {
      MatmulCase call{.dtype = dtype, .a_shape = {40, 200}, .b_shape = {200, n}, .wide_out = true};
      conform(ctx(), call);
      call.bias = Term{};
      call.options = {.beta = 0.5, .activation = Activation::relu()};
      conform(ctx(), call);
    }
  }
}

TEST_P(Matmul, ScalarsOnTheHostAndOnTheDevice) {
  for (const DType dtype : floating_dtypes) {
    for (const bool on_device : {false, true}) {
      for (const auto& [alpha, beta] : {std::pair{2.0, 0.0}, {-0.5, 3.0}, {0.0, 1.0}}) {
        conform(ctx(), MatmulCase{.dtype = dtype,
                                  .a_shape = {8, 16},
                                  .b_shape = {16, 8},
                                  .device_scalars = on_device,
                                  .options = {.alpha = alpha, .beta = beta}});
      }
    }
  }
}

TEST_P(Matmul, ConjugatesAndComplexScalars) {
  for (const DType dtype : {DType::c64, DType::c128}) {
    for (unsigned mix = 0; mix < 16; ++mix) {
      MatmulCase call{dtype, {5, 7}, {7, 6}};
      if ((mix & 1U) != 0) call.a = column_major();
      call.a.conjugate = (mix & 2U) != 0;
      call.b.conjugate = (mix & 4U) != 0;
      call.out.conjugate = (mix & 8U) != 0;
      call.options = {.alpha = 0.5 - 2i, .beta = 1i};
      conform(ctx(), call);
    }
  }
}

TEST_P(Matmul, BatchesBroadcast) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    conform(ctx(), MatmulCase{dtype, {3, 8, 16}, {3, 16, 8}});
    conform(ctx(), MatmulCase{dtype, {3, 8, 16}, {16, 8}});
    conform(ctx(), MatmulCase{dtype, {8, 16}, {3, 16, 8}});
    conform(ctx(), MatmulCase{dtype, {2, 1, 5, 7}, {3, 7, 9}});
    conform(ctx(), MatmulCase{dtype, {2, 1, 2, 1, 2, 1, 3, 4}, {2, 1, 2, 1, 2, 4, 3}});
    // Attention's heads: [batch, tokens, heads, width] seen as [batch, heads, tokens, width].
    conform(
        ctx(),
        MatmulCase{
            dtype, {2, 4, 9, 16}, {2, 4, 16, 9}, {.order = {0, 2, 1, 3}}, {.order = {0, 3, 1, 2}}});
  }
}

TEST_P(Matmul, ResidualMayBeOutItself) {
  for (const DType dtype : floating_dtypes) {
    for (const double beta : {0.0, 2.0}) {
      conform(ctx(), MatmulCase{.dtype = dtype,
                                .a_shape = {17, 32},
                                .b_shape = {32, 24},
                                .bias = Term{},
                                .residual_is_out = true,
                                .options = {.beta = beta}});
    }
  }
}

TEST_P(Matmul, NanAndInfinityReachOnlyTheirOwnRows) {
  for (const DType dtype : real_dtypes) {
    for (const Activation activation : every_activation()) {
      MatmulCase call{dtype, {9, 21}, {21, 11}};
      call.options.activation = activation;
      call.edit = [](const View& a, const View& /*b*/) {
        write(a, {2, 20}, std::nan(""));
        write(a, {5, 0}, INFINITY);
      };
      conform(ctx(), call);
    }
  }
}

TEST_P(Matmul, ReluKeepsNanInEveryFamilyOfKernels) {
  GEMMET_SKIP_ON_AMD("ReLU");
  for (const DType dtype : real_dtypes) {
    const Tensor nans = full(NAN, {1000, 1000}, dtype);
    const Tensor ones = full(1, {1000, 1000}, dtype);
    const auto block = [](const Tensor& of, std::int64_t rows, std::int64_t columns) {
      return of.reshape({-1}).slice(0, 0, rows * columns).reshape({rows, columns});
    };
    for (const int m : {1, 33, 1000}) {
      for (const int n : {1, 2, 64, 1000}) {
        for (const int k : {1, 8, 33, 1000}) {
          Tensor out = full(0, {m, n}, dtype);
          MatmulOptions options{.activation = Activation::relu()};
          if (k > 8) options.bias = block(ones, 1, n);
          matmul(ctx(), block(nans, m, k), block(ones, n, k).t(), out, options);
          EXPECT_THAT(values(out.slice(0, m - 1, m)), testing::Each(testing::IsNan()))
              << to_string(dtype) << to_string({m, n, k});
        }
      }
    }
  }
}

TEST_P(Matmul, AlphaOfZeroKeepsNan) {
  conform(ctx(), MatmulCase{.a_shape = {8, 8},
                            .b_shape = {8, 8},
                            .options = {.alpha = 0, .beta = 1},
                            .edit = [](const View& a, const View& /*b*/) {
                              write(a, {3, 3}, std::nan(""));
                            }});
}

TEST_P(Matmul, LargeUnalignedShapesCrossManyTiles) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    conform(ctx(), MatmulCase{.dtype = dtype,
                              .a_shape = {131, 72},
                              .b_shape = {72, 1031},
                              .b = column_major(),
                              .bias = Term{}});
    conform(ctx(), MatmulCase{dtype, {530, 9}, {9, 523}, column_major(), {}, column_major()});
    conform(ctx(), MatmulCase{dtype, {5, 4099}, {4099, 7}});
    conform(ctx(), MatmulCase{dtype, {1, 777}, {777, 1300}, {}, column_major()});
  }
}

TEST_P(Matmul, StaysUnderASmallWorkspaceLimit) {
  GEMMET_SKIP_ON_AMD("strided operands with no scratch");
  for (const std::size_t limit : {0, 4096, 65536}) {
    ctx().set_workspace_limit(limit);
    ctx().release_workspace();
    for (const DType dtype : {DType::f16, DType::f32}) {
      conform(ctx(), MatmulCase{.dtype = dtype,
                                .a_shape = {2, 101, 67},
                                .b_shape = {2, 67, 93},
                                .a = {.step = 2},
                                .residual = Term{},
                                .options = {.beta = 0.5, .activation = Activation::gelu()}});
    }
    EXPECT_LE(ctx().workspace_size(), limit);
  }
}

TEST_P(Matmul, RandomCases) {
  Draw draw{1};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    conform(ctx(), draw.matmul());
  }
}

GEMMET_ON_EVERY_DEVICE(Matmul);

}  // namespace
}  // namespace gemmet::test
