// The dense gradients' candidates on NVIDIA. With GEMMET_TEST_VENDOR_PLANS=1 these hold each of
// cuDNN's engines to exact sums and to NaN.

#include <cmath>

#include "support/conv_gradient_case.hpp"
#include "support/hopper_test.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;

ConvGradientCase layer(DType dtype, const Dims& x, const Dims& w, const ConvOptions& options,
                       bool is_last = true) {
  const Placement layout = is_last ? channels_last() : Placement{};
  return {{{.dtype = dtype,
            .a_shape = x,
            .b_shape = w,
            .a = layout,
            .b = layout,
            .out = layout,
            .options = options,
            .is_exact = true}}};
}

/// One NaN in x and one in dout, away from the edges.
ConvGradientCase with_nan(ConvGradientCase call) {
  const auto spoil = [](const View& image) {
    write(image, {0, 0, image.shape()[2] / 2, image.shape()[3] / 2}, std::nan(""));
  };
  call.forward.conv.edit = [spoil](const View& x, const View& /*w*/) { spoil(x); };
  call.edit_dout = spoil;
  return call;
}

using CudnnGradients = CudaTest;

TEST_F(CudnnGradients, EnginesAreExactAndKeepNanToItsDependants) {
  for (const auto& [dtype, precision] : {std::pair{DType::bf16, Precision::strict},
                                         {DType::f16, Precision::strict},
                                         {DType::f32, Precision::tf32},
                                         {DType::f32, Precision::strict}}) {
    for (auto [x, w, options] :
         {std::tuple<Dims, Dims, ConvOptions>{{2, 32, 12, 12}, {32, 32, 3, 3}, {.padding = 1}},
          {{2, 32, 11, 12}, {32, 32, 3, 3}, {.stride = 2}},
          {{2, 64, 7, 7}, {32, 64, 1, 1}, {.stride = 2}},
          {{2, 16, 13, 13}, {16, 16, 3, 3}, {.stride = 2, .dilation = 2}},
          {{2, 3, 20, 20}, {16, 3, 5, 5}, {.padding = 2}},
          {{3, 76, 13, 15}, {76, 4, 3, 3}, {.stride = 2, .padding = 1, .groups = 19}},
          {{1, 204, 6, 7}, {216, 68, 3, 3}, {.padding = 1, .groups = 3}},
          {{2, 16, 14, 14}, {16, 1, 3, 3}, {.padding = 1, .groups = 16}}}) {
      options.precision = precision;
      options.deterministic = false;
      for (const bool is_last : {true, false}) {
        conform(ctx(), with_nan(layer(dtype, x, w, options, is_last)));
        if (HasFailure()) return;
      }
    }
  }
}

using HopperWgrad = HopperTest;

TEST_F(HopperWgrad, EveryTilingOfRaggedLayers) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const ConvGradientCase& call :
         {layer(dtype, {3, 72, 13, 11}, {136, 72, 3, 3}, {.padding = 1}),
          layer(dtype, {9, 8, 33, 30}, {8, 8, 2, 3},
                {.stride = {1, 2}, .padding = {0, 3}, .dilation = {2, 1}}),
          layer(dtype, {2, 264, 9, 9}, {200, 264, 1, 1}, {.stride = 2}),
          layer(dtype, {1, 16, 3, 3}, {16, 16, 3, 3}, {})}) {
      EXPECT_THAT(conform(ctx(), with_nan(call)).dw, Contains("hopper"));
    }
  }
}

TEST_F(HopperWgrad, ScalesAndAccumulatesIntoAnyLayout) {
  for (const bool is_wide : {false, true}) {
    for (const Placement& dw : {channels_last(), Placement{.offset = 1, .reversed = 0b1100}}) {
      ConvGradientCase call =
          layer(DType::bf16, {4, 24, 16, 17}, {72, 24, 3, 2}, {.padding = 1, .alpha = 0.5});
      call.dw = dw;
      call.wide_parameters = is_wide;
      call.accumulate = true;
      EXPECT_THAT(conform(ctx(), call).dw, Contains("hopper"));
    }
  }
}

TEST_F(HopperWgrad, FoldsTheColumnsOfFewChannels) {
  for (const bool is_last : {true, false}) {
    for (ConvGradientCase call :
         {layer(DType::bf16, {2, 3, 21, 22}, {16, 3, 7, 7}, {.stride = 2, .padding = 3}, is_last),
          layer(DType::f16, {2, 1, 12, 50}, {8, 1, 5, 20}, {.stride = 2}, is_last),
          layer(DType::bf16, {2, 32, 9, 21}, {32, 32, 3, 5}, {.stride = 2}, is_last)}) {
      EXPECT_THAT(conform(ctx(), with_nan(call)).dw, Contains("fold_columns"));
      call.accumulate = true;
      conform(ctx(), call);
    }
  }
}

}  // namespace
}  // namespace gemmet::test
