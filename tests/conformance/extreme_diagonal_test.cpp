// Diagonals on which the trsm of OpenBLAS and of cuBLAS is wrong.

#include <cmath>

#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using blas::Side;
using blas::Triangle;

constexpr std::int64_t n = 5;
constexpr std::int64_t few_sides = 3;

/// -b = a x, or x a with x and b transposed. a is small integers times `scale`, its diagonal is
/// `pivot` times that, and its other triangle is NaN. Every step is exact under division.
template <class T>
struct System {
  using Real = decltype(std::real(T{}));

  System(double scale, T pivot, bool is_right, bool is_upper) {
    for (std::int64_t at = 0; at < n * few_sides; ++at) x[at] = static_cast<Real>((at % 3) - 1);
    for (std::int64_t at = 0; at < n * n; ++at) {
      const auto [i, j] = std::array{at / n, at % n};
      if (is_upper ? j < i : i < j) continue;
      const T value = i == j ? pivot : T{static_cast<Real>(std::abs(i - j) == 1)};
      a[at] = value * static_cast<Real>(scale);
      const auto [to, from] = is_right ? std::array{j, i} : std::array{i, j};
      for (std::int64_t side = 0; side < few_sides; ++side) {
        b[(to * few_sides) + side] -= a[at] * x[(from * few_sides) + side];
      }
    }
  }

  std::vector<T> a = std::vector<T>(n * n, T{NAN});
  std::vector<T> x = std::vector<T>(n * few_sides);
  std::vector<T> b = std::vector<T>(n * few_sides);
};

class ExtremeDiagonal : public DeviceTest {
 protected:
  template <class T>
  void expect_exact(double scale, T pivot) {
    const auto layout = [](const Dims& shape, bool is_turned) {
      return is_turned ? Layout::column_major(dtype_of<T>, shape) : Layout{dtype_of<T>, shape};
    };
    for (unsigned bits = 0; bits < 32; ++bits) {
      const auto [is_right, is_upper, a_is_turned, b_is_turned, is_conjugate] =
          std::array<bool, 5>{(bits & 1U) != 0, (bits & 2U) != 0, (bits & 4U) != 0,
                              (bits & 8U) != 0, (bits & 16U) != 0};
      System<T> system{scale, pivot, is_right, is_upper};
      const ConstView a{system.a, {n, n}};
      const View b{system.b, {n, few_sides}};
      const Tensor matrix = ctx().upload(is_conjugate ? a.conj() : a, layout({n, n}, a_is_turned));
      Tensor solved = ctx().upload(b, layout(b.shape(), b_is_turned));
      blas::trsm(ctx(), is_conjugate ? matrix.conj() : ConstView{matrix},
                 is_right ? solved.t() : View{solved},
                 {.side = is_right ? Side::right : Side::left,
                  .triangle = is_upper ? Triangle::upper : Triangle::lower,
                  .alpha = -1});
      copy(ctx(), solved, b);
      ctx().synchronize();
      EXPECT_EQ(system.b, system.x) << "scale " << scale << ", form " << bits;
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

TEST_P(ExtremeDiagonal, WhoseSquareIsOutOfRange) {
  for (const int exponent : {-120, -64, -62, 60, 63, 120}) {
    expect_exact<std::complex<float>>(std::ldexp(1, exponent), {2, 2});
  }
  for (const int exponent : {-1016, -512, -510, 508, 511, 1016}) {
    expect_exact<std::complex<double>>(std::ldexp(1, exponent), {2, 2});
  }
}

TEST_P(ExtremeDiagonal, UnderAnyWorkspaceLimit) {
  GEMMET_SKIP_ON_AMD("trsm without workspace");
  // Row i of x is side - i, and a is 4 on its diagonal and 1 just below it, all times the scale.
  constexpr int order = 70;
  constexpr int sides = 101;
  for (const float scale : {1.0F, 0x1p-142F}) {
    Floats a(std::size_t{order} * order);
    Floats b;
    Floats x;
    for (int i = 0; i < order; ++i) {
      const auto diagonal = static_cast<std::size_t>(i) * (order + 1);
      a[diagonal] = 4 * scale;
      if (i > 0) a[diagonal - 1] = scale;
      for (int side = 0; side < sides; ++side) {
        x.push_back(static_cast<float>(side - i));
        b.push_back(scale * ((4 * x.back()) + (i > 0 ? x.back() + 1 : 0)));
      }
    }
    for (const std::size_t limit : {0, 24'000, 1 << 26}) {
      const Tensor matrix = tensor(a, {order, order});
      for (const Layout& layout :
           {Layout{DType::f32, {order, sides}}, Layout::column_major(DType::f32, {order, sides})}) {
        Tensor solved = tensor(b, layout);
        ctx().set_workspace_limit(limit);
        blas::trsm(ctx(), matrix, solved, {.triangle = Triangle::lower});
        ctx().set_workspace_limit(std::size_t{1} << 26U);
        EXPECT_EQ(values(solved), x) << "scale " << scale << ", limit " << limit;
      }
    }
  }
}

GEMMET_ON_EVERY_DEVICE(ExtremeDiagonal);

}  // namespace
}  // namespace gemmet::test
