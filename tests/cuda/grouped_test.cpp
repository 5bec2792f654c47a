// The grouped kernel, at the shapes that reach each of its loads, main loops and stores. The data
// are exact, and hold a NaN and an infinity that must stay in their groups and windows.

#include <bit>
#include <cmath>

#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

class GroupedConv : public CudaTest {
 protected:
  struct Groups {
    std::int64_t count;
    std::int64_t channels;
    std::int64_t filters;
  };

  /// Three images of 5 rows, by a 3x3 filter, channels first.
  static ConvCase layer(DType dtype, const Groups& groups, std::int64_t columns = 6) {
    const std::int64_t channels = groups.count * groups.channels;
    return {.dtype = dtype,
            .a_shape = {3, channels, 5, columns},
            .b_shape = {groups.count * groups.filters, groups.channels, 3, 3},
            .options = {.padding = 1, .groups = groups.count, .precision = Precision::tf32},
            .edit =
                [=](const View& x, const View& /*w*/) {
                  write(x, {0, channels / 2, 4, columns - 1}, std::nan(""));
                  write(x, {2, channels - 1, 0, 0}, INFINITY);
                },
            .is_exact = true};
  }

  void check(ConvCase call) {
    EXPECT_THAT(conform(ctx(), call), testing::Contains("grouped"));
    if (call.dtype != DType::f32 || call.options.groups == 1) return;
    call.options.precision = Precision::strict;
    EXPECT_THAT(conform(ctx(), call), testing::Contains("grouped"));
    // Small integers would survive TF32.
    call.is_exact = false;
    conform(ctx(), call);
  }

  void check_both_layouts(ConvCase call) {
    check(call);
    call.a = call.b = call.out = channels_last();
    if (call.residual) call.residual->placement = call.out;
    check(call);
  }
};

TEST_F(GroupedConv, SlicesOfEveryWidth) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const Groups groups : {Groups{9, 8, 8},
                                {5, 16, 16},
                                {3, 24, 24},
                                {2, 32, 32},
                                {2, 40, 40},
                                {1, 8, 104},
                                {3, 56, 8}}) {
      ConvCase call = layer(dtype, groups);
      check_both_layouts(call);
      call.bias = Term{};
      call.options.activation = Activation::relu();
      call.options.stride = 2;
      check_both_layouts(call);
    }
  }
}

TEST_F(GroupedConv, BundlesKeepNanInItsGroup) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const Groups groups :
         {Groups{10, 4, 4}, {8, 2, 2}, {8, 3, 3}, {8, 5, 5}, {4, 12, 12}, {2, 8, 6}, {8, 1, 2}}) {
      ConvCase call = layer(dtype, groups);
      call.bias = Term{};
      check_both_layouts(call);
      call.edit = nullptr;
      check_both_layouts(call);
    }
  }
}

TEST_F(GroupedConv, GroupsThatArePaddedToVectors) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const Groups groups : {Groups{3, 4, 4}, {3, 6, 10}, {2, 15, 7}, {2, 30, 37}}) {
      check_both_layouts(layer(dtype, groups, 7));
    }
  }
}

TEST_F(GroupedConv, AnyWindowAndEpilogue) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const auto& [rows, columns] : {std::pair{1, 1}, {3, 2}, {5, 5}}) {
      ConvCase call = layer(dtype, {3, 8, 16}, 12);
      call.b_shape = {48, 8, rows, columns};
      call.options.padding = Padding::before_after({4, 2}, {0, 3});
      check_both_layouts(call);
      call.bias = call.residual = Term{};
      call.options.stride = {2, 3};
      call.options.dilation = {2, 1};
      call.options.mode = ConvMode::convolution;
      call.options.alpha = 0.5;
      call.options.beta = -1;
      check_both_layouts(call);
    }
  }
}

TEST_F(GroupedConv, MixedLayoutsGapsAndOffsets) {
  const Dims last = channels_last().order;
  for (const Placement& odd :
       {Placement{.order = last, .gap = 2}, Placement{.order = last, .offset = 1},
        Placement{.gap = 2}, Placement{.step = 2, .reversed = 6}}) {
    ConvCase call = layer(DType::f16, {4, 8, 8});
    call.a = call.b = odd;
    check(call);
    call.a = call.b = channels_last();
    call.out = odd;
    check(call);
  }
}

// Tensor cores truncate, which the tolerance of TF32 would not show.
TEST_F(GroupedConv, Tf32RoundsToNearestAndKeepsEveryNan) {
  constexpr std::int64_t channels = 4;
  const auto sums_of = [&](float value, std::int64_t window) {
    const Tensor x =
        tensor(Floats(2 * channels * window * window, value), {1, 2 * channels, window, window});
    const Tensor w =
        tensor(Floats(8 * channels * window * window, value), {8, channels, window, window});
    Tensor out = full(7, {1, 8, 1, 1}, DType::f32);
    conv(ctx(), x, w, out, {.groups = 2, .precision = Precision::tf32});
    return values(out);
  };
  constexpr float above_one = 1 + 0x1p-10F;
  // The filters are copied, transposed and gathered.
  for (const int window : {1, 3, 2}) {
    const auto sum = static_cast<float>(channels * window * window) * above_one * above_one;
    EXPECT_THAT(sums_of(1 + 0x3p-12F, window), testing::Each(testing::FloatNear(sum, 1e-3F)));
    for (const std::uint32_t nan : {0x7fffffffU, 0x7f800001U}) {
      EXPECT_THAT(sums_of(std::bit_cast<float>(nan), window), testing::Each(testing::IsNan()));
    }
  }
}

// There are several tiles for each block, so patches are loaded over earlier ones.
TEST_F(GroupedConv, PersistentBlocksTakeManyTiles) {
  ConvCase call = layer(DType::f16, {2, 4, 4});
  call.a_shape = {9, 8, 150, 160};
  check_both_layouts(call);
}

}  // namespace
}  // namespace gemmet::test
