// The depthwise kernel's ways into and out of shared memory. `conform` runs each case in a tiling
// for every length of run and size of block.

#include <cmath>

#include "support/conformance.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

class Depthwise : public CudaTest {
 protected:
  /// Exactly, with a NaN in the middle of x, and with the channels first and last.
  void check(ConvCase call) {
    call.is_exact = true;
    call.options.groups = call.a_shape[1];
    call.edit = [](const View& x, const View& /*w*/) {
      Dims middle = x.shape();
      for (std::int64_t& index : middle) index /= 2;
      write(x, middle, std::nan(""));
    };
    EXPECT_THAT(conform(ctx(), call), testing::Contains("depthwise"));
    call.a.order = call.out.order = channels_last(call.a_shape.size()).order;
    if (call.residual) call.residual->placement.order = call.out.order;
    EXPECT_THAT(conform(ctx(), call), testing::Contains("depthwise"));
  }
};

TEST_F(Depthwise, EveryWidthOfFilterAtEveryStride) {
  for (int width = 1; width <= 13; ++width) {
    for (int stride = 1; stride <= 3; ++stride) {
      check({.dtype = std::array{DType::f16, DType::bf16, DType::f32}[(width + stride) % 3],
             .a_shape = {2, 8, 5, 23},
             .b_shape = {8, 1, 2, width},
             .options = {.stride = stride, .padding = {1, width / 2}}});
    }
  }
}

// The channels decide the widths of a channels-last image's loads and stores, and the plane's size
// those of a planar one's stores.
TEST_F(Depthwise, EveryWidthOfLoadAndStore) {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32}) {
    for (const auto& [channels, height, width] :
         {std::array{72, 8, 16}, {20, 14, 14}, {10, 7, 6}, {139, 7, 7}}) {
      ConvCase call{.dtype = dtype,
                    .a_shape = {2, channels, height, width},
                    .b_shape = {channels, 1, 3, 3},
                    .options = {.padding = 1}};
      check(call);
      call.bias = call.residual = Term{};
      call.options.activation = Activation::relu();
      call.options.beta = 0.5;
      check(call);
    }
  }
}

TEST_F(Depthwise, SignalsAndColumnFilters) {
  for (const int images : {1, 5}) {
    check({.dtype = DType::bf16,
           .a_shape = {images, 24, 300},
           .b_shape = {24, 1, 4},
           .bias = Term{},
           .options = {.padding = Padding::before_after({3}, {0})}});
  }
  check({.dtype = DType::f16, .a_shape = {2, 16, 90}, .b_shape = {16, 1, 31}});
  check({.dtype = DType::f16,
         .a_shape = {2, 16, 20, 9},
         .b_shape = {16, 1, 11, 1},
         .options = {.padding = {5, 0}}});
}

TEST_F(Depthwise, FiltersLargerThanTheImage) {
  check({.a_shape = {1, 8, 14, 14}, .b_shape = {8, 1, 31, 31}, .options = {.padding = 15}});
  check({.dtype = DType::f16,
         .a_shape = {2, 16, 9, 9},
         .b_shape = {16, 1, 3, 3},
         .options = {.padding = 12, .dilation = 12}});
}

TEST_F(Depthwise, ManyItemsAThreadAndManyTiles) {
  check({.dtype = DType::f16,
         .a_shape = {6, 40, 75, 150},
         .b_shape = {40, 1, 3, 3},
         .options = {.padding = 1}});
}

TEST_F(Depthwise, RandomCases) {
  Draw draw{31};
  for (unsigned done = 0; done < draw_count() / 8 && !HasFailure(); ++done) {
    const std::int64_t channels = draw.among({2, 3, 8, 12, 24, 37, 64});
    const std::int64_t rows = draw.between(1, 5);
    const std::int64_t columns = draw.between(1, 9);
    const std::int64_t dilation = draw.among({1, 1, 2, 3});
    const Dims reach{rows * dilation, columns * dilation};
    check({.dtype = draw.among({DType::f16, DType::bf16, DType::f32}),
           .a_shape = {draw.between(1, 3), channels, draw.between(1, 20), draw.between(1, 40)},
           .b_shape = {channels * draw.among({1, 1, 2, 3}), 1, rows, columns},
           .a = draw.placement(4, {}, true),
           .b = draw.placement(4, {}, true),
           .out = draw.placement(4, {}, false),
           .bias = draw.one_in(2) ? std::optional{Term{}} : std::nullopt,
           .residual_is_out = draw.one_in(4),
           .options = {.stride = {draw.between(1, 3), draw.between(1, 3)},
                       .padding = Padding::before_after(
                           {draw.between(0, reach[0]), draw.between(0, reach[1])}, reach),
                       .dilation = dilation}});
  }
}

}  // namespace
}  // namespace gemmet::test
