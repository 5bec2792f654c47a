// The narrow host types, and the reference that every other test trusts.

#include <cmath>

#include "reference/reference.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

template <class Half>
void expect_nearest_even_everywhere() {
  const auto value_of = [](int bits) {
    const std::array one{std::bit_cast<Half>(static_cast<std::uint16_t>(bits))};
    const auto exact = static_cast<float>(reference::read(ConstView{one}, {0}).real());
    EXPECT_THAT(static_cast<float>(one[0]), testing::NanSensitiveFloatNear(exact, 0));
    return exact;
  };
  for (int bits = 0; bits < 65536; ++bits) {
    const float value = value_of(bits);
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(static_cast<float>(Half{value})));
      continue;
    }
    ASSERT_EQ(Half{value}.bits, bits);
    if (std::isinf(value)) continue;
    const float next = value_of(bits + 1);
    const float middle =
        value + ((std::isinf(next) ? value - value_of(bits - 1) : next - value) / 2);
    ASSERT_EQ(Half{std::nextafter(middle, value)}.bits, bits);
    ASSERT_EQ(Half{middle}.bits, bits + (bits % 2));
    ASSERT_EQ(Half{std::nextafter(middle, next)}.bits, bits + 1);
  }
}

TEST(Float16, RoundsToNearestEven) { expect_nearest_even_everywhere<Float16>(); }
TEST(BFloat16, RoundsToNearestEven) { expect_nearest_even_everywhere<BFloat16>(); }

template <class Narrow>
void expect_nearest_even_up_to(int largest_bits) {
  const auto value_of = [](int bits) {
    const std::array one{std::bit_cast<Narrow>(static_cast<std::uint8_t>(bits))};
    return static_cast<float>(reference::read(ConstView{one}, {0}).real());
  };
  for (int bits = 0; bits < 256; ++bits) {
    const float value = value_of(bits);
    ASSERT_THAT(static_cast<float>(std::bit_cast<Narrow>(static_cast<std::uint8_t>(bits))),
                testing::NanSensitiveFloatNear(value, 0));
    if (bits % 128 >= largest_bits) continue;
    const float next = value_of(bits + 1);
    const float middle = (value + next) / 2;
    ASSERT_EQ(Narrow{value}.bits, bits);
    ASSERT_EQ(Narrow{std::nextafter(middle, value)}.bits, bits);
    ASSERT_EQ(Narrow{middle}.bits, bits + (bits % 2));
    ASSERT_EQ(Narrow{std::nextafter(middle, next)}.bits, bits + 1);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(Narrow{NAN})));
}

TEST(Float8, E4M3RoundsToNearestEvenAndSaturates) {
  expect_nearest_even_up_to<Float8E4M3>(0x7e);
  EXPECT_EQ(Float8E4M3{0x1p-9F}.bits, 1);
  for (const float large : {448.0F, 470.0F, 1e30F, INFINITY}) EXPECT_EQ(Float8E4M3{-large}, -448);
}

TEST(Float8, E5M2RoundsToNearestEvenAndOverflows) {
  expect_nearest_even_up_to<Float8E5M2>(0x7b);
  EXPECT_EQ(Float8E5M2{0x1p-16F}.bits, 1);
  EXPECT_EQ(Float8E5M2{61439}, 57344);
  for (const float large : {61440.0F, 1e30F, INFINITY}) EXPECT_EQ(Float8E5M2{-large}, -INFINITY);
}

reference::Expected one_product(float a, float b, const MatmulOptions& options = {}) {
  const Floats values{a, b};
  const ConstView first{values, {1, 1}};
  return reference::matmul(first, ConstView{values, {1, 1}, {1, 1}, 1}, first, options, {0, 0});
}

TEST(Reference, ActivationsHaveTheirPublishedValues) {
  for (const auto& [activation, right] : {std::pair{Activation::relu(), 0.0},
                                          {Activation::elu(2), -1.2642411177},
                                          {Activation::sigmoid(), 0.2689414214},
                                          {Activation::tanh(), -0.7615941560},
                                          {Activation::swish(2), -0.1192029220},
                                          {Activation::gelu(), -0.1586552539},
                                          {Activation::gelu_tanh(), -0.1588080094}}) {
    EXPECT_NEAR(one_product(-1, 1, {.activation = activation}).value.real(), right, 1e-9);
  }
  EXPECT_EQ(one_product(9, 1, {.activation = Activation::clipped_relu()}).value, 6.0);
}

TEST(Reference, RefusesWhatIsWrong) {
  const reference::Expected expected = one_product(1024.5, 1);
  EXPECT_TRUE(expected.accepts(1024.5, DType::f32));
  for (const double wrong : {1025.0, 1024.502, std::nan(""), HUGE_VAL}) {
    EXPECT_FALSE(expected.accepts(wrong, DType::f32)) << wrong;
  }
  EXPECT_TRUE(one_product(1024.5, 1, {.precision = Precision::tf32}).accepts(1025, DType::f32));
  EXPECT_FALSE(one_product(NAN, 1).accepts(0, DType::f32));
}

}  // namespace
}  // namespace gemmet::test
