// Padding::same() in convolution and pooling.

#include "reference/layers.hpp"
#include "support/candidates.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;

constexpr Padding same = Padding::same();

TEST(SamePaddingShape, IsTheInputsOverTheStrideRoundedUp) {
  const Dims x{2, 4, 9, 8};
  EXPECT_EQ(conv_shape(x, {6, 4, 4, 3}, {.padding = same, .dilation = {1, 5}}), (Dims{2, 6, 9, 8}));
  EXPECT_EQ(conv_shape(x, {6, 4, 1, 3}, {.stride = {2, 3}, .padding = same}), (Dims{2, 6, 5, 3}));
  EXPECT_EQ(conv_shape(x, {6, 4, 3, 3}, ConvPlanOptions{.padding = same}), (Dims{2, 6, 9, 8}));
  EXPECT_EQ(max_pool_shape(x, 2, {.padding = same}), (Dims{2, 4, 5, 4}));
  EXPECT_EQ(max_pool_shape(x, 1, {.stride = 3, .padding = same, .ceil_mode = true}),
            (Dims{2, 4, 3, 3}));
  EXPECT_EQ(avg_pool_shape(x, 3, {.stride = 1, .padding = same}), x);
}

class SamePadding : public DeviceTest {};

TEST_P(SamePadding, AnOddTotalPutsTheExtraAtTheEnd) {
  const Tensor x = tensor({1, 2, 3, 4}, {1, 1, 4});
  const Tensor w = tensor({1, 10}, {1, 1, 2});
  Tensor out = full(0, {1, 1, 4});
  conv(ctx(), x, w, out, {.padding = same});
  EXPECT_THAT(values(out), ElementsAre(21, 32, 43, 4));
  conv(ctx(), x, w, out, {.padding = same, .mode = ConvMode::convolution});
  EXPECT_THAT(values(out), ElementsAre(12, 23, 34, 40));
  max_pool(ctx(), x, 2, out, {.stride = 1, .padding = same});
  EXPECT_THAT(values(out), ElementsAre(2, 3, 4, 4));
  avg_pool(ctx(), x, 2, out, {.stride = 1, .padding = same});
  EXPECT_THAT(values(out), ElementsAre(1.5, 2.5, 3.5, 2));
}

TEST_P(SamePadding, IsNotMistakenForNoPaddingByARepeatedCall) {
  const Tensor x = tensor({1, 2, 3, 4}, {1, 1, 4});
  const Tensor w = full(1, {1, 1, 3});
  Tensor out = full(0, {1, 1, 4});
  conv(ctx(), x, w, out, {.padding = same});
  EXPECT_THAT([&] { conv(ctx(), x, w, out); }, refuses("out"));
  max_pool(ctx(), x, 3, out, {.stride = 1, .padding = same});
  EXPECT_THAT([&] { max_pool(ctx(), x, 3, out, {.stride = 1}); }, refuses("out"));
}

TEST_P(SamePadding, ConvolutionsConform) {
  for (const Dims& stride : {Dims{1}, Dims{2, 3}}) {
    conform(ctx(), ConvCase{.a_shape = {2, 3, 9, 8},
                            .b_shape = {4, 3, 4, 3},
                            .options = {.stride = stride, .padding = same, .dilation = {1, 2}}});
    conform(ctx(), ConvCase{.dtype = DType::f16,
                            .a_shape = {1, 8, 6, 2},
                            .b_shape = {8, 8, 1, 5},
                            .a = channels_last(),
                            .b = channels_last(),
                            .out = channels_last(),
                            .options = {.stride = stride, .padding = same}});
  }
}

TEST_P(SamePadding, PoolingConforms) {
  const Dims shape{2, 3, 9, 8};
  const Dims window{4, 3};
  Array x{ctx(), DType::f32, shape, {}, 1};
  for (const Dims& stride : {Dims{}, Dims{1}, Dims{2, 5}}) {
    const MaxPoolOptions max{.stride = stride, .padding = same, .dilation = {1, 2}};
    Array out{ctx(), DType::f32, max_pool_shape(shape, window, max), {}, 2};
    const auto maximum = [&](const Dims& index) {
      return reference::max_pool(x.initial(), window, max, index).value;
    };
    verify_every_way(ctx(), {&x}, {expecting(out, maximum)},
                     [&] { max_pool(ctx(), x.on_device(), window, out.on_device(), max); });
    for (const bool counts : {false, true}) {
      const AvgPoolOptions average{.stride = stride, .padding = same, .count_padding = counts};
      const auto mean = [&](const Dims& index) {
        return reference::avg_pool(x.initial(), window, average, index);
      };
      verify_every_way(ctx(), {&x}, {expecting(out, mean)},
                       [&] { avg_pool(ctx(), x.on_device(), window, out.on_device(), average); });
    }
  }
}

GEMMET_ON_CPU_AND_CUDA(SamePadding);

}  // namespace
}  // namespace gemmet::test
