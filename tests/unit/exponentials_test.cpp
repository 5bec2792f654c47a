#include "core/exponentials.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <limits>
#include <numbers>

namespace gemmet::detail {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The worst of `error` over a sample of the floats of every size up to `most`, in roundoffs.
template <class Error>
double worst_up_to(float most, Error error) {
  double worst = 0;
  for (std::uint64_t bits = 1; bits >> 32 == 0; bits += 10007) {
    const auto x = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (!std::isfinite(x) || x > most) continue;
    const double own = error(x) * 0x1p24;
    if (std::isnan(own)) return own;
    worst = std::max(worst, own);
  }
  return worst;
}

double relative_error(double result, double exact) {
  const bool is_flushed = result == 0 && std::abs(exact) < 1.3e-38;
  return is_flushed ? 0 : std::abs((result - exact) / exact);
}

TEST(Exponentials, AreWithinAFewRoundoffsOfF64) {
  EXPECT_LT(
      worst_up_to(87, [](float x) { return relative_error(exponential(x), std::exp(double{x})); }),
      2);
  EXPECT_LT(worst_up_to(0,
                        [](float x) {
                          return relative_error(exponential_minus_one(x), std::expm1(double{x}));
                        }),
            2);
  EXPECT_LT(worst_up_to(infinity,
                        [](float x) {
                          return relative_error(hyperbolic_tangent(x), std::tanh(double{x}));
                        }),
            4);
}

TEST(Exponentials, NormalShareKeepsItsAccuracyInTheTail) {
  const auto error = [](float x) {
    // Rounding x itself moves the tail by x^2 roundoffs.
    const double condition = x < 0 ? 1 + (double{x} * x) : 1;
    return relative_error(normal_cdf(x), std::erfc(-x / std::numbers::sqrt2) / 2) / condition;
  };
  EXPECT_LT(worst_up_to(infinity, error), 8);
}

TEST(Exponentials, ReachTheirLimitsAndKeepNan) {
  EXPECT_EQ(exponential(0.0F), 1);
  EXPECT_EQ(exponential(-infinity), 0);
  EXPECT_EQ(exponential_minus_one(-infinity), -1);
  EXPECT_EQ(hyperbolic_tangent(infinity), 1);
  EXPECT_EQ(hyperbolic_tangent(-infinity), -1);
  EXPECT_TRUE(std::signbit(hyperbolic_tangent(-0.0F)));
  EXPECT_EQ(normal_cdf(infinity), 1);
  EXPECT_EQ(normal_cdf(-infinity), 0);
  for (const float result :
       {exponential(NAN), exponential_minus_one(NAN), hyperbolic_tangent(NAN), normal_cdf(NAN)}) {
    EXPECT_TRUE(std::isnan(result));
  }
}

}  // namespace
}  // namespace gemmet::detail
