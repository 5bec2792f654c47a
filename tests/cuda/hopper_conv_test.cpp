// The Hopper convolution kernel: every tiling, on the layouts that reach each of its loads and
// stores. The data are exact, and hold a NaN and an infinity that must stay in their windows.

#include <cmath>

#include "backends/cuda/conv/hopper/tiling.hpp"
#include "support/candidates.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

class HopperConv : public CudaTest {
 protected:
  void SetUp() override {
    CudaTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    if (detail::ContextState::of(ctx()).backend().traits().architecture != 90) {
      GTEST_SKIP() << "the card is no Hopper";
    }
  }

  /// `placement` is that of x, w, the residual and out.
  void check_every_tiling(DType dtype, const Dims& x_shape, const Dims& w_shape,
                          const Placement& placement, ConvOptions options) {
    options.precision = Precision::tf32;
    const Dims shape = conv_shape(x_shape, w_shape, options);
    Array x{ctx(), dtype, x_shape, placement, 1};
    Array w{ctx(), dtype, w_shape, placement, 2};
    Array bias{ctx(), dtype, {shape[1]}, {}, 3};
    Array residual{ctx(), dtype, shape, placement, 4};
    Array out{ctx(), dtype, shape, placement, 5};
    for (Array* array : {&x, &w, &bias, &residual, &out}) array->make_integers(9);
    write(x.initial(), {0, x_shape[1] - 1, 0, 0}, std::nan(""));
    write(x.initial(), {x_shape[0] - 1, 0, x_shape[2] - 1, x_shape[3] - 1}, INFINITY);
    for (Array* array : {&x, &w, &bias, &residual, &out}) array->reset();

    options.bias = bias.initial();
    options.residual = residual.initial();
    const std::vector<Output> outputs{expecting(out, [&](const Dims& index) {
      return reference::conv(x.initial(), w.initial(), out.initial(), options, index);
    })};
    expect_no_tolerance(outputs.front());
    options.bias = bias.on_device();
    options.residual = residual.on_device();
    const detail::Call call = watched(
        ctx(), [&] { conv(ctx(), x.on_device(), w.on_device(), out.on_device(), options); });
    verify_tilings(call, outputs);
  }

  void verify_tilings(const detail::Call& call, const std::vector<Output>& outputs) {
    std::vector<std::string> names;
    for (const auto& tiling :
         detail::cuda::hopper_conv_tilings(*call.problem->as<detail::ConvProblem>(),
                                           detail::ContextState::of(ctx()).backend().traits())) {
      names.push_back(tiling.name());
      loaders_.insert(tiling.by_tma);
    }
    verify_variants(ctx(), call, "hopper", names, outputs);
  }

  void expect_every_loader_ran() const {
    using enum detail::cuda::TmaInputs;
    EXPECT_THAT(loaders_, testing::ElementsAre(none, filters, both));
  }

 private:
  std::set<detail::cuda::TmaInputs> loaders_;
};

TEST_F(HopperConv, EveryTilingWrapsItsPipeline) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const Placement& placement : {Placement{}, channels_last()}) {
      check_every_tiling(dtype, {3, 72, 8, 6}, {140, 72, 3, 3}, placement, {.padding = 1});
    }
  }
}

// Split-K runs through the taps first too, once x takes a quarter of the L2 cache. Most of this x
// lies between the windows, which keeps the reference quick.
TEST_F(HopperConv, SplitKOverALargeImage) {
  check_every_tiling(DType::f32, {1, 512, 88, 88}, {8, 512, 2, 3}, channels_last(), {.stride = 8});
}

TEST_F(HopperConv, PiecesOfEveryWidth) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const std::int64_t width : {8, 4, 2, 1}) {
      const Dims x{3, 72 + width, 5, 8 + width};
      const Dims w{128 + width, x[1], 1, 1};
      check_every_tiling(dtype, x, w, {}, {.activation = Activation::relu()});
      check_every_tiling(dtype, x, w, channels_last(), {.beta = -0.5});
    }
  }
}

TEST_F(HopperConv, WindowsAndGroups) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const Placement& placement : {Placement{}, channels_last(), Placement{.reversed = 13}}) {
      check_every_tiling(dtype, {2, 3, 32, 40}, {20, 3, 8, 8}, placement, {.stride = 8});
      check_every_tiling(dtype, {2, 4, 6, 16}, {9, 4, 7, 1}, placement, {.padding = {3, 0}});
      check_every_tiling(dtype, {1, 24, 1, 90}, {24, 8, 1, 40}, placement,
                         {.padding = {0, 20}, .groups = 3});
      check_every_tiling(dtype, {5, 8, 9, 11}, {6, 8, 3, 2}, placement,
                         {.stride = {2, 3},
                          .padding = Padding::before_after({4, 0}, {1, 2}),
                          .dilation = {2, 1},
                          .mode = ConvMode::convolution,
                          .alpha = 0.25});
    }
  }
}

// TMA takes groups of whole k blocks. A tile's filters run on into the next group's.
TEST_F(HopperConv, WideGroups) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const std::int64_t channels : {64, 72}) {
      check_every_tiling(dtype, {2, 3 * channels, 6, 7}, {120, channels, 3, 3}, channels_last(),
                         {.padding = 1, .groups = 3});
    }
  }
}

// For these cuDNN ranks engines for older cards first, which take twice as long.
TEST_F(HopperConv, StandsInForCudnnsOlderEngines) {
  const auto plan_for = [&](DType dtype, const Dims& x, const Dims& w, ConvOptions options) {
    options.precision = Precision::tf32;
    const auto image = [&](const Dims& shape) {
      return ctx().empty(Layout::channels_last(dtype, shape));
    };
    const Tensor images = image(x);
    const Tensor filters = image(w);
    Tensor out = image(conv_shape(x, w, options));
    const detail::Call call = watched(ctx(), [&] { conv(ctx(), images, filters, out, options); });
    const auto ways = ways_to_run(ctx(), call, false);
    const auto way = std::ranges::find(ways, "cudnn_or_own", &Way::candidate);
    return way != ways.end() ? way->plan->name() : "none";
  };
  const auto is_for_hopper = testing::MatchesRegex("(hopper:|grouped:|cudnn:62|cudnn:67).*");
  EXPECT_THAT(plan_for(DType::f16, {64, 64, 35, 35}, {96, 64, 3, 3}, {.padding = 1}),
              is_for_hopper);
  EXPECT_THAT(plan_for(DType::f32, {16, 64, 73, 73}, {64, 64, 1, 7}, {.padding = {0, 3}}),
              is_for_hopper);
}

TEST_F(HopperConv, TakesTf32Products) {
  for (const auto& [m, n, k] : {std::array{70, 136, 260}, {5, 33, 19}}) {
    for (const Placement& out : {Placement{}, column_major()}) {
      MatmulCase call{DType::f32, {m, k}, {k, n}, {}, column_major(), out};
      call.bias = call.residual = Term{};
      call.options = {
          .alpha = 0.5, .beta = -1, .activation = Activation::relu(), .precision = Precision::tf32};
      call.is_exact = true;
      EXPECT_THAT(conform(ctx(), call), testing::Contains("as_conv"));
    }
  }
}

// Truncation would give 1024 for each channel. With 3 channels the threads gather both inputs. With
// 4, TMA loads w, and x too if it is channels-last.
TEST_F(HopperConv, Tf32IsRoundedToNearest) {
  for (const std::int64_t channels : {3, 4}) {
    for (const bool is_last : {false, true}) {
      const auto value = [&](const Dims& shape, double number) {
        Tensor tensor = is_last ? ctx().empty(Layout::channels_last(DType::f32, shape))
                                : ctx().empty(DType::f32, shape);
        fill(ctx(), number, tensor);
        return tensor;
      };
      const Tensor x = value({1, channels, 6, 6}, 1 + 0x3p-12);
      const Tensor w = value({2, channels, 1, 1}, 1024.75);
      Array out{ctx(), DType::f32, {1, 2, 6, 6}, {}, 1};
      const detail::Call call = watched(
          ctx(), [&] { conv(ctx(), x, w, out.on_device(), {.precision = Precision::tf32}); });
      const auto sum = [&](const Dims&) {
        return reference::Expected{static_cast<double>(channels) * 1025 * (1 + 0x1p-10)};
      };
      verify_tilings(call, {expecting(out, sum)});
    }
  }
  expect_every_loader_ran();
}

}  // namespace
}  // namespace gemmet::test
