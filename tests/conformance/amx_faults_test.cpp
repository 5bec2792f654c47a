// Inputs on which oneDNN is wrong. Every device must get them right.

#include <cmath>

#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

/// oneDNN gets these wrong on a processor with AMX.
class AmxFaults : public DeviceTest {
 protected:
  static std::array<Layout, 2> layouts(const Dims& shape) {
    return {Layout{DType::bf16, shape}, Layout::channels_last(DType::bf16, shape)};
  }
};

TEST_P(AmxFaults, AStrideBeyondTheFilterTakesTheRightRows) {
  const Dims shape{1, 16, 32, 32};
  Floats x(std::size_t{16} * 32 * 32);
  for (std::size_t at = 0; at < x.size(); ++at) x[at] = static_cast<float>(at / 32 % 32);
  Floats right(std::size_t{16} * 8 * 8);
  for (std::size_t at = 0; at < right.size(); ++at) {
    right[at] = static_cast<float>(192 * (at / 8 % 8));
  }
  for (const int last : {0, 1}) {
    Tensor out = ctx().empty(layouts({1, 16, 8, 8})[last]);
    const Tensor image = tensor(x, layouts(shape)[last]);
    const Tensor w = full(1, {16, 16, 1, 3}, DType::bf16);
    conv(ctx(), image, w, out, {.stride = 4});
    EXPECT_EQ(values(out), right);
  }
}

TEST_P(AmxFaults, AStrideBeyondTheFilterStaysInsideTheWorkspace) {
  for (const Placement& placement : {Placement{}, channels_last()}) {
    const auto check = [&](const Dims& x, const Dims& w, const ConvOptions& options) {
      conform(ctx(), ConvCase{.dtype = DType::bf16,
                              .a_shape = x,
                              .b_shape = w,
                              .a = placement,
                              .b = placement,
                              .out = placement,
                              .options = options});
    };
    check({1, 64, 90, 18}, {32, 64, 1, 2}, {.stride = 4});
    check({1, 32, 67, 4}, {48, 32, 1, 1}, {.stride = {3, 1}});
  }
}

TEST_P(AmxFaults, NanReachesOnlyItsWindowsWhereChannelsFillNoTile) {
  for (const auto& [channels, window] :
       {std::pair{4, 3}, {12, 3}, {34, 1}, {40, 1}, {48, 1}, {50, 1}, {66, 1}, {72, 1}, {100, 1}}) {
    Floats x(static_cast<std::size_t>(channels) * 144, 1);
    x[(6 * 12) + 6] = NAN;
    const int side = 13 - window;
    for (const int last : {0, 1}) {
      for (const int filters : {1, 16}) {
        Tensor out = ctx().empty(layouts({1, filters, side, side})[last]);
        const Tensor image = tensor(x, layouts({1, channels, 12, 12})[last]);
        const Tensor w = full(1, {filters, channels, window, window}, DType::bf16);
        conv(ctx(), image, w, out);
        const Floats got = values(out);
        for (int at = 0; at < filters * side * side; ++at) {
          const auto holds_nan = [&, reach = window](int first) {
            return first <= 6 && 6 < first + reach;
          };
          const float right = holds_nan(at / side % side) && holds_nan(at % side)
                                  ? NAN
                                  : static_cast<float>(channels * window * window);
          ASSERT_THAT(got[at], testing::NanSensitiveFloatEq(right))
              << channels << " channels, output " << at;
        }
      }
    }
  }
}

GEMMET_ON_CPU_AND_CUDA(AmxFaults);

}  // namespace
}  // namespace gemmet::test
