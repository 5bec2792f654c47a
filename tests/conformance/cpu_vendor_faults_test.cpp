// Inputs on which OpenBLAS and oneDNN are wrong. Every device must get them right.

#include <cmath>

#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using blas::Side;
using blas::Triangle;

class ExtremeDiagonal : public DeviceTest {
 protected:
  /// Solves with a triangle of small integers times `scale`, whose diagonal is `pivot` times that.
  /// Every step is exact under division. The other triangle holds NaN.
  template <class T>
  void expect_exact(double scale, T pivot) {
    using Real = decltype(std::real(T{}));
    constexpr std::int64_t n = 5;
    constexpr std::int64_t sides = 3;
    for (unsigned bits = 0; bits < 32; ++bits) {
      const auto [is_right, is_upper, a_is_turned, b_is_turned, is_conjugate] =
          std::array<bool, 5>{(bits & 1U) != 0, (bits & 2U) != 0, (bits & 4U) != 0,
                              (bits & 8U) != 0, (bits & 16U) != 0};
      std::vector<T> a(n * n, T{NAN});
      std::vector<T> x(n * sides);
      std::vector<T> b(n * sides);
      for (std::int64_t at = 0; at < n * sides; ++at) x[at] = static_cast<Real>((at % 3) - 1);
      for (std::int64_t i = 0; i < n; ++i) {
        for (std::int64_t j = is_upper ? i : 0; j <= (is_upper ? n - 1 : i); ++j) {
          const T value = i == j ? pivot : T{static_cast<Real>(std::abs(i - j) == 1 ? 1 : 0)};
          a[(i * n) + j] = value * static_cast<Real>(scale);
          for (std::int64_t side = 0; side < sides; ++side) {
            b[((is_right ? j : i) * sides) + side] -=
                a[(i * n) + j] * x[((is_right ? i : j) * sides) + side];
          }
        }
      }
      const auto layout = [](const Dims& shape, bool is_turned) {
        return is_turned ? Layout::column_major(dtype_of<T>, shape) : Layout{dtype_of<T>, shape};
      };
      const ConstView given{a, {n, n}};
      const Tensor matrix =
          ctx().upload(is_conjugate ? given.conj() : given, layout({n, n}, a_is_turned));
      Tensor solved = ctx().upload(ConstView{b, {n, sides}}, layout({n, sides}, b_is_turned));
      blas::trsm(ctx(), is_conjugate ? matrix.conj() : ConstView{matrix},
                 is_right ? solved.t() : View{solved},
                 {.side = is_right ? Side::right : Side::left,
                  .triangle = is_upper ? Triangle::upper : Triangle::lower,
                  .alpha = -1});
      copy(ctx(), solved, View{b, {n, sides}});
      ctx().synchronize();
      EXPECT_EQ(b, x) << "scale " << scale << ", form " << bits;
    }
  }
};

TEST_P(ExtremeDiagonal, SubnormalsDivideToOne) {
  const Tensor a = tensor({1e-39F, 0, 0, 1e-39F}, {2, 2});
  Tensor b = full(1e-39F, {2, 3});
  blas::trsm(ctx(), a, b);
  EXPECT_THAT(values(b), testing::Each(1));
}

TEST_P(ExtremeDiagonal, WhoseReciprocalOverflows) {
  expect_exact<float>(0x1p-140, 3);
  expect_exact<double>(0x1p-1060, 3);
  expect_exact<std::complex<float>>(0x1p-140, {3, 4});
  expect_exact<std::complex<double>>(0x1p-1060, {3, 4});
}

TEST_P(ExtremeDiagonal, WhoseReciprocalIsSubnormal) {
  expect_exact<float>(0x1p124, 13);
  expect_exact<double>(0x1p1020, 13);
  expect_exact<std::complex<float>>(0x1p124, {13, 12});
  expect_exact<std::complex<double>>(0x1p1020, {13, 12});
}

GEMMET_ON_EVERY_DEVICE(ExtremeDiagonal);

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
  for (std::size_t at = 0; at < right.size(); ++at)
    right[at] = static_cast<float>(192 * (at / 8 % 8));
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
