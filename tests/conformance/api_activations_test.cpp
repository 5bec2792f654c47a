// leaky_relu, hardswish and hardsigmoid at their corners and limits, alone and in an epilogue.

#include <cmath>
#include <limits>

#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

class PiecewiseActivations : public DeviceTest {
 protected:
  void expect(Activation activation, const Floats& inputs, const Floats& expected) {
    const auto matches = testing::Pointwise(testing::NanSensitiveFloatEq(), expected);
    for (const DType dtype : real_dtypes) {
      SCOPED_TRACE(to_string(dtype));
      const Tensor x = tensor(inputs, {inputs.size(), 1}, dtype);
      const Tensor one = full(1, {1, 1}, dtype);
      Tensor out = full(7, x.shape(), dtype);
      activate(ctx(), x, activation, out);
      EXPECT_THAT(values(out), matches);
      fill(ctx(), 7, out);
      matmul(ctx(), x, one, out, {.activation = activation});
      EXPECT_THAT(values(out), matches);
    }
  }
};

TEST_P(PiecewiseActivations, LeakyRelu) {
  const Floats x{-infinity, -8, 0, 3, infinity, nan};
  expect(Activation::leaky_relu(0.25), x, {-infinity, -2, 0, 3, infinity, nan});
  expect(Activation::leaky_relu(-2), x, {infinity, 16, 0, 3, infinity, nan});
  expect(Activation::leaky_relu(0), x, {0, 0, 0, 3, infinity, nan});
}

TEST_P(PiecewiseActivations, HardswishAndHardsigmoid) {
  const Floats x{-infinity, -4, -3, -1.5, 0, 1.5, 3, 4, infinity, nan};
  expect(Activation::hardsigmoid(), x, {0, 0, 0, 0.25, 0.5, 0.75, 1, 1, 1, nan});
  expect(Activation::hardswish(), x, {0, 0, 0, -0.375, 0, 1.125, 3, 4, infinity, nan});
}

GEMMET_ON_CPU_AND_CUDA(PiecewiseActivations);

}  // namespace
}  // namespace gemmet::test
