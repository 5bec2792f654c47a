// Layers drawn for the CPU's own kernels: every size of a tile, and every way to cut the work.

#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

class ConvMicrokernels : public WithContext {
 protected:
  void SetUp() override { open(Device::cpu()); }

  /// Checks exact sums in both layouts, under a drawn epilogue, now and then with a NaN.
  void conform_layer(Draw& draw, const Dims& x, const Dims& w, const ConvOptions& options) {
    ConvCase call{.a_shape = x, .b_shape = w, .options = options, .is_exact = true};
    if (draw.one_in(4)) call.dtype = draw.among({DType::f16, DType::bf16});
    if (!draw.one_in(3)) call.bias = Term{};
    call.options.activation =
        draw.among({Activation::identity(), Activation::relu(), Activation::clipped_relu(2500)});
    const std::int64_t addend = draw.between(0, 4);
    if (addend == 0) call.residual = Term{};
    call.residual_is_out = addend == 1;
    if (addend == 2) call.options.beta = -0.5;
    if (draw.one_in(2)) {
      Dims index;
      for (const std::int64_t size : x) index.push_back(draw.between(0, size - 1));
      const double odd = draw.among({std::nan(""), HUGE_VAL, -HUGE_VAL});
      call.edit = [=](const View& image, const View& /*w*/) { write(image, index, odd); };
    }
    for (const Placement& layout : {Placement{}, channels_last(x.size())}) {
      call.a = call.b = call.out = layout;
      if (call.residual) call.residual->placement = layout;
      ran_.merge(conform(ctx(), call));
    }
  }

  /// The kernels need AVX2.
  void expect_all_ran(const std::set<std::string>& names = {"direct", "im2col", "stencil"}) const {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2")) return;
    EXPECT_THAT(ran_, testing::IsSupersetOf(names));
#endif
  }

 private:
  std::set<std::string> ran_;
};

TEST_F(ConvMicrokernels, DenseTilesOfEverySize) {
  Draw draw{51};
  for (std::int64_t rows = 1; rows <= 6; ++rows) {
    for (const std::int64_t columns : {5, 8, 13, 16, 27, 32, 41, 48, 59, 64, 70}) {
      // A tile's rows are pixels in one kernel, and filters in another.
      conform_layer(draw, {1, 7, 1, rows}, {columns, 7, 1, 1}, {});
      conform_layer(draw, {1, 7, 1, columns}, {rows, 7, 1, 1}, {});
    }
  }
  expect_all_ran();
}

TEST_F(ConvMicrokernels, NarrowGroupsUnderEveryWindow) {
  Draw draw{52};
  for (const std::int64_t window : {2, 3, 5, 7}) {
    for (std::int64_t height = 1; height <= 6; ++height) {
      for (const std::int64_t channels : {1, 2, 4, 8}) {
        const std::int64_t groups = draw.between(2, 1 + (20 / channels));
        const std::int64_t stride = draw.among({1, 1, 1, 2});
        conform_layer(draw, {1, groups * channels, height * stride, draw.between(1, 37)},
                      {groups * channels, channels, window, window},
                      {.stride = stride, .padding = window / 2, .groups = groups});
      }
    }
  }
  expect_all_ran();
}

TEST_F(ConvMicrokernels, DepthwiseRowsOfEveryLength) {
  Draw draw{54};
  for (const std::int64_t window : {3, 5, 7}) {
    for (std::int64_t outputs = 1; outputs <= 6; ++outputs) {
      // Taps slide along a tile whose pixels are as far apart as they are.
      const std::int64_t step = draw.between(1, 2);
      const std::int64_t size = ((outputs + window - 2) * step) + 1;
      conform_layer(draw, {1, 21, 2, size}, {21, 1, 2, window},
                    {.stride = {1, step}, .dilation = {1, step}, .groups = 21});
      conform_layer(draw, {1, 2, size, 22}, {2, 1, window, 2},
                    {.stride = {step, 1}, .dilation = {step, 1}, .groups = 2});
    }
  }
  expect_all_ran();
}

// A task takes several vectors of channels. The last task has fewer, and its last vector is
// partial.
TEST_F(ConvMicrokernels, DepthwiseTasksOfManyChannels) {
  Draw draw{57};
  for (const std::int64_t channels : {40, 77, 256, 331, 1043}) {
    for (int round = 0; round < 4; ++round) {
      const std::int64_t window = draw.among({3, 5});
      conform_layer(draw, {draw.among({1, 7}), channels, draw.between(1, 5), draw.between(2, 5)},
                    {channels, 1, window, window},
                    {.stride = draw.between(1, 2), .padding = window / 2, .groups = channels});
    }
  }
  expect_all_ran({"depthwise"});
}

TEST_F(ConvMicrokernels, FiltersLargerThanTheImage) {
  Draw draw{55};
  for (int round = 0; round < 40; ++round) {
    const std::int64_t window = draw.among({3, 5, 7, 9});
    const std::int64_t groups = draw.among({1, 12});
    const std::int64_t dilation = draw.between(1, 3);
    conform_layer(draw, {2, 12, draw.between(1, 4), draw.between(1, 4)},
                  {12, 12 / groups, window, window},
                  {.stride = draw.between(1, 3),
                   .padding = (window / 2 * dilation) + draw.between(0, 1),
                   .dilation = dilation,
                   .groups = groups});
  }
  conform_layer(draw, {1, 3, 20, 20}, {3, 1, 35, 35}, {.padding = 17, .groups = 3});
  expect_all_ran();
}

TEST_F(ConvMicrokernels, BatchesOfSmallPlanesInNarrowGroups) {
  Draw draw{56};
  for (int round = 0; round < 24; ++round) {
    const std::int64_t channels = draw.among({1, 1, 2});
    const std::int64_t groups = draw.between(3, 40);
    conform_layer(draw, {draw.among({2, 9, 16, 40}), groups * channels, draw.between(2, 7), 7},
                  {groups * channels, channels, 3, 3},
                  {.stride = draw.between(1, 2), .padding = 1, .groups = groups});
  }
  expect_all_ran();
}

TEST_F(ConvMicrokernels, LayersOfManyBlocksStripsAndBands) {
  Draw draw{53};
  // Filters that outgrow the cache, and more of them than a strip holds.
  conform_layer(draw, {2, 40, 13, 13}, {290, 40, 3, 3}, {.padding = 1});
  // Filters that outweigh the images, in two blocks of pixels.
  conform_layer(draw, {1, 32, 24, 24}, {130, 32, 7, 7}, {});
  // Rows longer than a strip, in several bands.
  conform_layer(draw, {1, 2, 40, 600}, {4, 1, 3, 3}, {.padding = 1, .groups = 2});
  conform_layer(draw, {1, 2, 61, 600}, {2, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 2});
  conform_layer(draw, {1, 300, 9, 9}, {300, 1, 3, 3}, {.padding = 1, .groups = 300});
  // A vector of many short rows, whose pieces overflow their list.
  conform_layer(draw, {1, 3, 70, 9}, {9, 3, 9, 9}, {.padding = {4, 0}});
  conform_layer(draw, {2, 3, 50, 90}, {20, 3, 4, 4}, {.stride = {4, 3}});
  expect_all_ran();
}

}  // namespace
}  // namespace gemmet::test
