// Filters that are wide for their images: taps that slide in several pieces, and taps that meet
// only padding.

#include <cmath>

#include "backends/cpu/common/vectors.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

class WideFilters : public WithContext {
 protected:
  void SetUp() override { open(Device::cpu()); }

  /// On exact inputs in a drawn layout, often with a NaN in the first pixel.
  std::set<std::string> conform_exactly(const Dims& x, const Dims& w, const ConvOptions& options) {
    const Placement layout = draw_.one_in(2) ? channels_last() : Placement{};
    ConvCase call{draw_.among({DType::f32, DType::bf16}), x, w, layout, layout, layout};
    call.options = options;
    call.is_exact = true;
    if (draw_.one_in(2)) call.bias = Term{};
    if (draw_.one_in(3)) call.options.beta = -0.5;
    if (draw_.one_in(2)) {
      call.edit = [](const View& image, const View& /*w*/) {
        write(image, {0, 0, 0, 0}, std::nan(""));
      };
    }
    return conform(ctx(), call);
  }

  Draw draw_{82};
};

TEST_F(WideFilters, AnyNumberOfTapsSlides) {
  if (detail::cpu::widest_lanes() == 0) GTEST_SKIP() << "the kernels need AVX2";
  for (const std::int64_t taps : {4, 6, 8, 9, 11, 15, 17, 31}) {
    for (std::int64_t outputs = 1; outputs <= 6; ++outputs) {
      const std::int64_t step = draw_.between(1, 2);
      const std::int64_t size = ((outputs + taps - 2) * step) + 1;
      EXPECT_THAT(conform_exactly({1, 21, 2, size}, {21, 1, 2, taps},
                                  {.stride = {1, step}, .dilation = {1, step}, .groups = 21}),
                  testing::Contains("direct"));
      EXPECT_THAT(conform_exactly({1, 4, size, draw_.between(2, 40)}, {4, 2, taps, 2},
                                  {.stride = {step, 1}, .dilation = {step, 1}, .groups = 2}),
                  testing::Contains("stencil"));
    }
  }
}

TEST_F(WideFilters, DepthwiseBandsOfEveryWidth) {
  if (detail::cpu::widest_lanes() == 0) GTEST_SKIP() << "the kernels need AVX2";
  for (std::int64_t outputs = 1; outputs <= 30; ++outputs) {
    for (const std::int64_t stride : {1, 2}) {
      const std::int64_t channels = draw_.between(2, 50);
      const Dims filter{channels, 1, draw_.between(1, 5), draw_.between(1, 11)};
      const std::int64_t dilation = draw_.among({1, 1, 2});
      // Some windows hold only padding, and a tall image has several bands.
      const Dims padding{draw_.between(filter[2] - 1, 5), draw_.between(0, filter[3] / 2)};
      const std::int64_t width =
          ((outputs - 1) * stride) + ((filter[3] - 1) * dilation) + 1 - (2 * padding[1]);
      const Dims image{draw_.between(1, 2), channels, draw_.among({1, 6, 45}),
                       std::max<std::int64_t>(width, 1) + draw_.between(0, stride - 1)};
      ConvCase call{draw_.among({DType::f32, DType::f16, DType::bf16}), image, filter};
      for (Placement* layout : {&call.a, &call.b, &call.out}) {
        if (draw_.one_in(2)) *layout = channels_last();
      }
      call.options = {.activation = draw_.among({Activation::identity(), Activation::relu()}),
                      .stride = {draw_.between(1, 3), stride},
                      .padding = {padding[0], padding[1]},
                      .dilation = dilation,
                      .groups = channels};
      call.is_exact = true;
      call.wide_out = draw_.one_in(4);
      if (draw_.one_in(2)) call.bias = Term{};
      call.edit = [](const View& x, const View& /*w*/) { write(x, {0, 1, 0, 0}, std::nan("")); };
      EXPECT_THAT(conform(ctx(), call), testing::Contains("depthwise"));
    }
  }
}

TEST_F(WideFilters, TapsThatMeetOnlyPaddingAreCropped) {
  for (int round = 0; round < 24; ++round) {
    const std::int64_t window = draw_.among({3, 5});
    const std::int64_t groups = draw_.among({1, 1, 12});
    // The taps beside the centre are beyond the image.
    const std::int64_t side = draw_.between(1, 3);
    EXPECT_THAT(conform_exactly({draw_.between(1, 3), 24, side, draw_.between(1, side)},
                                {36, 24 / groups, window, window},
                                {.stride = draw_.between(1, 2),
                                 .padding = window / 2 * side,
                                 .dilation = side,
                                 .groups = groups}),
                testing::Contains("crop_filters"));
  }
  // The one window has four taps in the image.
  for (int round = 0; round < 6; ++round) {
    EXPECT_THAT(conform_exactly({2, 24, 2, 2}, {36, 24, 3, 3}, {.stride = 2, .padding = 1}),
                testing::Contains("crop_filters"));
  }
}

}  // namespace
}  // namespace gemmet::test
