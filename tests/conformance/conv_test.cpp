#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

class Conv : public DeviceTest {
 protected:
  /// Runs the case with its channels first, and with them last.
  void in_both_layouts(ConvCase call) {
    conform(ctx(), call);
    call.a = call.b = call.out = channels_last(call.a_shape.size());
    if (call.residual) call.residual->placement = call.out;
    conform(ctx(), call);
  }

  void in_both_layouts(DType dtype, const Dims& x, const Dims& w, const ConvOptions& options) {
    in_both_layouts({.dtype = dtype, .a_shape = x, .b_shape = w, .options = options});
  }
};

TEST_P(Conv, EveryDtypeInOneToThreeDimensions) {
  for (const DType dtype : real_dtypes) {
    in_both_layouts(dtype, {2, 8, 30}, {16, 8, 3}, {.padding = 1});
    in_both_layouts(dtype, {2, 8, 9, 10}, {16, 8, 3, 3}, {.padding = 1});
    in_both_layouts(dtype, {2, 8, 4, 5, 6}, {8, 8, 2, 3, 3}, {.padding = 1});
  }
}

TEST_P(Conv, StrideDilationAndUnevenPadding) {
  for (const DType dtype : real_dtypes) {
    for (const ConvMode mode : {ConvMode::cross_correlation, ConvMode::convolution}) {
      in_both_layouts(dtype, {1, 8, 13, 11}, {8, 8, 3, 2},
                      {.stride = {2, 1},
                       .padding = Padding::before_after({0, 3}, {2, 1}),
                       .dilation = {1, 3},
                       .mode = mode});
    }
  }
}

TEST(ConvShape, TakesAPlansOptions) {
  const ConvPlanOptions options{.stride = {2, 1}, .padding = 1, .dilation = {1, 3}, .groups = 2};
  EXPECT_EQ(conv_shape({1, 4, 9, 9}, {6, 2, 3, 3}, options), (Dims{1, 6, 5, 5}));
}

TEST_P(Conv, PaddingMayExceedTheFilter) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    in_both_layouts(dtype, {1, 8, 3, 3}, {8, 8, 2, 2}, {.padding = 5});
    in_both_layouts(dtype, {1, 8, 3, 3}, {8, 8, 1, 1}, {.stride = 2, .padding = 3});
  }
}

TEST_P(Conv, GroupsAndDepthwise) {
  for (const DType dtype : real_dtypes) {
    in_both_layouts(dtype, {2, 16, 7, 7}, {32, 8, 3, 3}, {.padding = 1, .groups = 2});
    in_both_layouts(dtype, {2, 9, 7, 7}, {6, 3, 1, 1}, {.groups = 3});
    in_both_layouts(dtype, {2, 5, 7, 7}, {10, 1, 3, 3}, {.stride = 2, .groups = 5});
    in_both_layouts(
        {.dtype = dtype,
         .a_shape = {2, 24, 9, 9},
         .b_shape = {24, 1, 3, 3},
         .bias = Term{},
         .options = {.activation = Activation::clipped_relu(1), .padding = 1, .groups = 24}});
  }
}

TEST_P(Conv, ThinGroupsCrossManyTilesWithAnyEpilogue) {
  for (const auto& [channels, filters, groups] :
       {std::array{4, 4, 11}, {8, 16, 3}, {12, 12, 3}, {20, 44, 2}, {60, 8, 2}}) {
    ConvCase call{.dtype = channels == 8 ? DType::bf16 : DType::f16,
                  .a_shape = {3, channels * groups, 19, 15},
                  .b_shape = {filters * groups, channels, 3, 3},
                  .options = {.padding = 1, .groups = groups}};
    in_both_layouts(call);
    call.bias = call.residual = Term{};
    call.options = {.activation = Activation::swish(),
                    .stride = {2, 3},
                    .padding = Padding::before_after({4, 0}, {1, 2}),
                    .dilation = {2, 1},
                    .groups = groups,
                    .mode = ConvMode::convolution,
                    .alpha = 0.5,
                    .beta = -1};
    in_both_layouts(call);
  }
  // More tiles than blocks, so that a block loads a patch while it stores the last.
  in_both_layouts({.dtype = DType::f16,
                   .a_shape = {9, 8, 150, 160},
                   .b_shape = {8, 4, 1, 2},
                   .options = {.groups = 2},
                   .is_exact = true});
}

TEST_P(Conv, DepthwiseWindowsAndEpilogues) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    for (const auto& [window, stride] : {std::pair{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}}) {
      const int channels = window == 3 ? 140 : 12;
      ConvCase call{.dtype = dtype,
                    .a_shape = {2, channels, 9, 13},
                    .b_shape = {channels, 1, window, window},
                    .options = {.stride = stride, .padding = window / 2, .groups = channels}};
      in_both_layouts(call);
      call.bias = call.residual = Term{};
      call.options.activation = Activation::swish();
      call.options.padding = Padding::before_after({4, 0}, {6, 9});
      call.options.dilation = {2, 1};
      call.options.mode = ConvMode::convolution;
      call.options.beta = 0.5;
      in_both_layouts(call);
    }
  }
}

TEST_P(Conv, EveryActivationWithBiasAndResidual) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const Activation activation : every_activation()) {
      ConvCase call{.dtype = dtype,
                    .a_shape = {2, 8, 6, 6},
                    .b_shape = {16, 8, 3, 3},
                    .bias = Term{},
                    .options = {.activation = activation, .padding = 1}};
      in_both_layouts(call);
      call.residual = Term{};
      in_both_layouts(call);
    }
  }
}

TEST_P(Conv, ResidualMayBeOutItself) {
  for (const DType dtype : real_dtypes) {
    for (const int window : {1, 3}) {
      in_both_layouts({.dtype = dtype,
                       .a_shape = {2, 16, 8, 8},
                       .b_shape = {16, 16, window, window},
                       .bias = Term{},
                       .residual_is_out = true,
                       .options = {.activation = Activation::relu(), .padding = window / 2}});
    }
  }
}

TEST_P(Conv, FewAndOddChannels) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    in_both_layouts({.dtype = dtype,
                     .a_shape = {2, 3, 45, 71},
                     .b_shape = {64, 3, 7, 7},
                     .bias = Term{},
                     .options = {.activation = Activation::relu(), .stride = 2, .padding = 3}});
    in_both_layouts(dtype, {1, 1, 30, 90}, {33, 1, 5, 20}, {.stride = 2});
    in_both_layouts(dtype, {2, 13, 9, 9}, {7, 13, 3, 3}, {.padding = 1});
  }
}

TEST_P(Conv, DisjointWindowsAreAProduct) {
  for (const DType dtype : real_dtypes) {
    for (const auto& [x, w, options] :
         {std::tuple<Dims, Dims, ConvOptions>{{3, 8, 4, 5}, {12, 8, 4, 5}, {}},
          {{2, 3, 17, 24}, {16, 3, 8, 8}, {.stride = 8}},
          {{2, 5, 9, 11},
           {7, 5, 2, 3},
           {.stride = {3, 5}, .dilation = 2, .mode = ConvMode::convolution}},
          {{2, 3, 4, 6, 6}, {8, 3, 2, 3, 3}, {.stride = {2, 3, 3}}}}) {
      ConvCase call{.dtype = dtype,
                    .a_shape = x,
                    .b_shape = w,
                    .bias = Term{},
                    .options = options,
                    .is_exact = true};
      EXPECT_THAT(conform(ctx(), call), testing::Contains("as_matmul"));
      call.a = call.out = channels_last(x.size());
      EXPECT_THAT(conform(ctx(), call), testing::Contains("as_matmul"));
      call.b = call.a;
      EXPECT_THAT(conform(ctx(), call), testing::Contains("as_matmul"));
    }
  }
}

TEST_P(Conv, AHugeWindowWithAStride) {
  in_both_layouts({.a_shape = {1, 4, 56, 56},
                   .b_shape = {4, 1, 31, 31},
                   .options = {.stride = 3, .padding = 15, .groups = 4},
                   .is_exact = true});
}

TEST_P(Conv, ManyPixelsCrossManyTiles) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    in_both_layouts(dtype, {3, 2, 170, 190}, {3, 2, 2, 2}, {});
    in_both_layouts(dtype, {2, 8, 70, 67}, {8, 8, 3, 3}, {.padding = 1});
  }
}

TEST_P(Conv, SixteenBitInputsGiveF32) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    in_both_layouts({.dtype = dtype,
                     .a_shape = {2, 16, 6, 6},
                     .b_shape = {8, 16, 3, 3},
                     .wide_out = true,
                     .bias = Term{},
                     .may_compile = true});
  }
}

TEST_P(Conv, SixteenBitInputsGiveF32WithGapsOrGroups) {
  const Placement last = channels_last();
  conform(ctx(), ConvCase{.dtype = DType::f16,
                          .a_shape = {3, 8, 13, 3},
                          .b_shape = {8, 8, 2, 2},
                          .a = last,
                          .b = last,
                          .out = {.order = last.order, .gap = 8},
                          .wide_out = true});
  in_both_layouts({.dtype = DType::bf16,
                   .a_shape = {3, 6, 7, 3},
                   .b_shape = {24, 2, 4, 2},
                   .wide_out = true,
                   .options = {.groups = 3}});
  // beta takes the sums through f32.
  in_both_layouts(DType::f16, {3, 4, 33}, {16, 2, 3},
                  {.stride = 2, .dilation = 2, .groups = 2, .beta = 0.5});
}

TEST_P(Conv, NanReachesOnlyTheWindowsThatHoldIt) {
  for (const DType dtype : real_dtypes) {
    for (const int channels : {3, 32}) {
      for (const Activation activation : {Activation::identity(), Activation::relu()}) {
        in_both_layouts({.dtype = dtype,
                         .a_shape = {2, channels, 12, 12},
                         .b_shape = {32, channels, 3, 3},
                         .bias = Term{},
                         .options = {.activation = activation, .padding = 1},
                         .edit = [](const View& x, const View& /*w*/) {
                           write(x, {0, 1, 5, 5}, std::nan(""));
                           write(x, {1, 0, 11, 0}, INFINITY);
                         }});
      }
    }
  }
}

TEST_P(Conv, NanSurvivesTheReluOfAPointwiseLayer) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const auto& [channels, filters] : {std::pair{1, 6}, {4, 67}, {11, 4}, {64, 64}}) {
      in_both_layouts(
          {.dtype = dtype,
           .a_shape = {3, channels, 4, 1},
           .b_shape = {filters, channels, 1, 1},
           .bias = Term{},
           .options = {.activation = Activation::relu()},
           .edit = [](const View& x, const View& /*w*/) { write(x, {2, 0, 1, 0}, std::nan("")); }});
    }
  }
}

// Processors multiply bf16 in pairs, and an odd last channel must not take the next pixel's first.
TEST_P(Conv, NanDoesNotReachThePixelBeforeIt) {
  for (const int channels : {1, 3, 17}) {
    for (const int groups : {1, 2}) {
      in_both_layouts({.dtype = DType::bf16,
                       .a_shape = {1, groups * channels, 8, 12},
                       .b_shape = {32, channels, 3, 3},
                       .options = {.groups = groups},
                       .edit = [=](const View& x, const View& /*w*/) {
                         for (int group = 0; group < groups; ++group) {
                           write(x, {0, group * channels, 4, 6}, std::nan(""));
                         }
                       }});
    }
  }
}

TEST_P(Conv, MinusInfinitySurvivesWithNoActivation) {
  const auto edit = [](const View& x, const View& /*w*/) { write(x, {1, 0, 0, 2, 0}, -INFINITY); };
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    in_both_layouts({.dtype = dtype,
                     .a_shape = {2, 1, 1, 6, 2},
                     .b_shape = {6, 1, 3, 2, 1},
                     .options = {.stride = {3, 1, 1}, .padding = {4, 0, 2}},
                     .edit = edit});
    in_both_layouts({.dtype = dtype,
                     .a_shape = {2, 32, 4, 8, 8},
                     .b_shape = {32, 32, 3, 3, 3},
                     .options = {.padding = 1},
                     .edit = edit});
  }
}

TEST_P(Conv, NanStaysInItsChannelWhenDepthwise) {
  for (const DType dtype : real_dtypes) {
    ConvCase call{.dtype = dtype,
                  .a_shape = {2, 32, 8, 8},
                  .b_shape = {32, 1, 3, 3},
                  .options = {.padding = 1, .groups = 32}};
    call.edit = [](const View& x, const View& /*w*/) { write(x, {0, 9, 5, 5}, std::nan("")); };
    in_both_layouts(call);
    call.bias = Term{};
    call.options.activation = Activation::relu();
    in_both_layouts(call);
  }
}

TEST_P(Conv, NanStaysInItsWindowsAndItsGroup) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const int per_group : {2, 4, 8}) {
      in_both_layouts({.dtype = dtype,
                       .a_shape = {2, 32, 8, 8},
                       .b_shape = {32, per_group, 3, 3},
                       .options = {.padding = 1, .groups = 32 / per_group},
                       .edit = [per_group](const View& x, const View& /*w*/) {
                         for (int channel = 1; channel < 32; channel += 3 * per_group) {
                           write(x, {0, channel, 5, 5}, std::nan(""));
                         }
                       }});
    }
  }
}

TEST_P(Conv, LongPointwiseSumsAreNotSplitIntoSixteenBits) {
  for (const int channels : {256, 1024}) {
    in_both_layouts(DType::f16, {1, channels, 14, 14}, {256, channels, 1, 1}, {});
  }
  // Unaligned channels and a bias each bring other engines.
  for (const std::optional<Term>& bias : {std::optional<Term>{}, std::optional{Term{}}}) {
    for (const int channels : {255, 4093}) {
      in_both_layouts({.dtype = DType::f16,
                       .a_shape = {1, channels, 7, 7},
                       .b_shape = {67, channels, 1, 1},
                       .bias = bias});
    }
  }
}

TEST_P(Conv, NoChannelsOrNoPixelsLeaveTheEpilogue) {
  for (const Dims& x : {Dims{2, 0, 4, 4}, Dims{2, 3, 0, 4}}) {
    in_both_layouts(
        {.a_shape = x, .b_shape = {5, x[1], 2, 2}, .bias = Term{}, .options = {.padding = 1}});
  }
}

TEST_P(Conv, StaysUnderASmallWorkspaceLimit) {
  for (const std::size_t limit : {0, 4096, 65536}) {
    ctx().set_workspace_limit(limit);
    ctx().release_workspace();
    for (const DType dtype : {DType::f16, DType::f32}) {
      in_both_layouts({.dtype = dtype,
                       .a_shape = {3, 11, 21, 23},
                       .b_shape = {13, 11, 3, 3},
                       .bias = Term{},
                       .options = {.activation = Activation::gelu(), .padding = 1, .beta = 0.5}});
    }
    EXPECT_LE(ctx().workspace_size(), limit);
  }
}

TEST_P(Conv, RandomCases) {
  Draw draw{2};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    conform(ctx(), draw.conv());
  }
}

// Few other draws leave gaps that the vendor is given as they are.
TEST_P(Conv, RandomGapsOfWholeVectors) {
  Draw draw{8};
  for (unsigned done = 0; done < draw_count() / 4 && !HasFailure(); ++done) {
    conform(ctx(), draw.conv_with_gaps());
  }
}

// A kernel that rounds its sums up with weights of zero gives NaN to the windows next door.
TEST_P(Conv, RandomCasesKeepNanInItsWindows) {
  Draw draw{3};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    ConvCase call = draw.conv();
    Dims pixel;
    for (const std::int64_t size : call.a_shape) pixel.push_back(draw.between(0, size - 1));
    call.edit = [pixel](const View& x, const View& /*w*/) mutable {
      for (pixel[1] = 0; pixel[1] < x.shape()[1]; ++pixel[1]) write(x, pixel, std::nan(""));
    };
    conform(ctx(), call);
  }
}

GEMMET_ON_CPU_AND_CUDA(Conv);

}  // namespace
}  // namespace gemmet::test
