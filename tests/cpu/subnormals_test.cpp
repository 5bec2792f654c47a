// AMX and AVX-512's bf16 instructions flush subnormal inputs, products and sums to 0. No candidate
// may.

#include <cmath>

#include "backends/cpu/gemm/kernels/flushing.hpp"
#include "core/strides.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

/// An input's values, by their place along k or the channels, and by their row or filter.
using TinyValues = std::function<double(std::int64_t k, std::int64_t line)>;

class Bf16Subnormals : public WithContext {
 protected:
  void SetUp() override { open(Device::cpu()); }

  /// Runs GEMMs and convolutions with these inputs, and with the two exchanged. k has at least 24
  /// places.
  void conform_all(const TinyValues& one, const TinyValues& other) {
    for (const auto& [of_a, of_b] : {std::pair{one, other}, {other, one}}) {
      // The last has several blocks of k.
      for (const auto& [m, n, k] :
           {std::array{3, 70, 45}, {64, 64, 64}, {70, 101, 131}, {33, 20, 4200}}) {
        MatmulCase call{DType::bf16, {m, k}, {k, n}, any_order(), any_order(), any_order()};
        conform_with(call, of_a, of_b, 0);
      }
      for (const auto& [filter, groups] : {std::pair{Dims{40, 32, 3, 3}, 1},
                                           {Dims{40, 33, 3, 3}, 1},
                                           {Dims{48, 64, 1, 1}, 1},
                                           {Dims{64, 32, 3, 3}, 2},
                                           {Dims{32, 1, 3, 3}, 32}}) {
        const Placement layout = draw_.one_in(2) ? channels_last() : Placement{};
        ConvCase call{DType::bf16, {2, filter[1] * groups, 7, 8}, filter, layout, layout, layout};
        call.options.groups = groups;
        conform_with(call, of_a, of_b, 1);
      }
    }
  }

  static void assign(const View& view, int k_dim, const TinyValues& value) {
    Dims index = detail::filled(view.rank(), 0);
    for (std::int64_t left = detail::count_of(view.shape()); left > 0; --left) {
      write(view, index, value(index[k_dim], index[1 - k_dim]));
      detail::advance(index, view.shape());
    }
  }

  static TinyValues everywhere(double value) {
    return [value](std::int64_t /*k*/, std::int64_t /*line*/) { return value; };
  }

  /// These values at the start of k, and then zeros.
  static TinyValues starting(const std::vector<double>& values) {
    return [values](std::int64_t k, std::int64_t /*line*/) {
      return k < std::ssize(values) ? values[k] : 0;
    };
  }

 private:
  Placement any_order() { return draw_.one_in(2) ? column_major() : Placement{}; }

  template <class Options>
  void conform_with(Case<Options>& call, const TinyValues& of_a, const TinyValues& of_b,
                    int k_dim_of_b) {
    call.wide_out = draw_.one_in(3);
    if (draw_.one_in(3)) call.options.activation = Activation::relu();
    call.edit = [&](const View& a, const View& b) {
      assign(a, 1, of_a);
      assign(b, k_dim_of_b, of_b);
    };
    conform(ctx(), call);
  }

  Draw draw_{81};
};

TEST_F(Bf16Subnormals, AnInputIsKept) { conform_all(everywhere(0x1p-130), everywhere(0x1p120)); }

TEST_F(Bf16Subnormals, OneLineAmongOrdinaryOnesIsKept) {
  for (const std::int64_t tiny : {1, 32}) {
    conform_all(
        [tiny](std::int64_t k, std::int64_t line) {
          if (line != tiny) return 0x1p-40;
          return k == 23 ? 0x1p-133 : 0;
        },
        everywhere(0x1p120));
  }
}

TEST_F(Bf16Subnormals, AnInputTimesInfinityIsNotNan) {
  conform_all(everywhere(0x1p-130), everywhere(HUGE_VAL));
}

TEST_F(Bf16Subnormals, ProductsAreKept) { conform_all(everywhere(0x1p-70), everywhere(0x1p-60)); }

TEST_F(Bf16Subnormals, ASumOutlastsBlocksOfZeros) {
  conform_all(starting({0x1p-70}), starting({0x1p-60}));
}

TEST_F(Bf16Subnormals, WhatNormalProductsCancelToIsKept) {
  // 129 * 129 - 128 * 130 is 1, which leaves 2^-127 of the largest products that can leave it.
  conform_all(starting({129 * 0x1p-63, 128 * 0x1p-63}), starting({129 * 0x1p-64, -130 * 0x1p-64}));
}

TEST_F(Bf16Subnormals, AConvolutionsBiasIsKept) {
  const Tensor x = full(0, {1, 32, 6, 6}, DType::bf16);
  const Tensor w = full(1, {32, 32, 3, 3}, DType::bf16);
  const Tensor bias = full(0x1p-130F, {32}, DType::bf16);
  Tensor out = full(1, {1, 32, 4, 4}, DType::bf16);
  conv(ctx(), x, w, out, {.bias = bias});
  EXPECT_THAT(values(out), testing::Each(0x1p-130F));
}

TEST(LeastExponent, IsFoundAnywhereInTheRunsAndNowhereElse) {
  constexpr std::int64_t rows = 3;
  for (std::int64_t count = 1; count <= 170; ++count) {
    for (const std::int64_t pitch : {count, count + 3}) {
      std::vector<BFloat16> values(rows * pitch + 40, BFloat16{0x1p-130F});
      const auto least = [&] {
        return detail::cpu::least_exponent(reinterpret_cast<const std::byte*>(&values[1]), count,
                                           rows, 2 * pitch);
      };
      const auto at = [&](std::int64_t number) -> BFloat16& {
        return values[1 + (number / count * pitch) + (number % count)];
      };
      for (std::int64_t i = 0; i < rows * count; ++i) at(i) = BFloat16{i % 2 == 0 ? 0.0F : -0.0F};
      ASSERT_EQ(least(), detail::cpu::exponent_of_none) << count;
      for (std::int64_t i = 0; i < rows * count; ++i) {
        at(i) = BFloat16{-0x1p-133F};
        ASSERT_EQ(least(), 0) << count << ", " << i;
        at(i) = BFloat16{0x1p-126F};
        ASSERT_EQ(least(), 1) << count << ", " << i;
        at(i) = BFloat16{-1.99F};
        ASSERT_EQ(least(), detail::cpu::exponent_of_one) << count << ", " << i;
      }
    }
  }
}

}  // namespace
}  // namespace gemmet::test
