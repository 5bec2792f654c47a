#include <cmath>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "reference/reference.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

using reference::Expected;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

constexpr std::array wide_dtypes{DType::f32, DType::f64, DType::c64, DType::c128};

class Blas : public DeviceTest {
 protected:
  /// Checks all of an array after a call, and puts it back as it was.
  static void expect(Array& array, const char* routine,
                     const std::function<Expected(const Dims&)>& right) {
    const View result = array.fetch();
    EXPECT_TRUE(array.guards_are_intact()) << routine;
    for (std::int64_t at = 0; at < result.layout().element_count(); ++at) {
      const Dims index = detail::index_at(at, result.shape());
      const Expected expected = right(index);
      const reference::Value value = reference::read(result, index);
      ASSERT_TRUE(expected.accepts(value, result.dtype()))
          << routine << " gave " << value << " at " << to_string(index) << ", not "
          << expected.value;
    }
    array.reset();
  }

  /// The reference then allows their sums no error.
  static void make_integers(std::initializer_list<Array*> arrays, std::int64_t addends) {
    for (Array* const array : arrays) {
      array->make_integers(
          detail::largest_exact_input(array->initial().dtype(), static_cast<double>(addends)));
      array->reset();
    }
  }

  void level_1(DType dtype, std::int64_t n, const Placement& of_x, const Placement& of_y,
               bool is_exact = false) {
    Array x{ctx(), dtype, {n}, of_x, 1};
    Array y{ctx(), dtype, {n}, of_y, 2};
    if (is_exact) {
      make_integers({&x, &y}, n);
      EXPECT_EQ(reference::dot(x.initial(), y.initial(), dtype).tolerance, 0);
    }
    SCOPED_TRACE(x.text() + " and " + y.text());
    const ConstView xs = x.initial();
    const ConstView ys = y.initial();
    const DType wide = detail::accumulator_of(dtype);
    const DType real = detail::real_part_of(wide);
    EXPECT_TRUE(reference::asum(xs, real).accepts(blas::asum(ctx(), x.on_device()), real));
    EXPECT_TRUE(reference::nrm2(xs, real).accepts(blas::nrm2(ctx(), x.on_device()), real));
    EXPECT_EQ(blas::iamax(ctx(), x.on_device()).value_or(-1), reference::iamax(xs).value.real());
    EXPECT_TRUE(reference::dot(xs.conj(), ys, wide)
                    .accepts(blas::dotc(ctx(), x.on_device(), y.on_device()), wide));
    Array result{ctx(), dtype, {1}, {.offset = 1, .conjugate = of_y.conjugate}, 3};
    blas::dot(ctx(), x.on_device(), y.on_device(), result.on_device());
    expect(result, "dot", [&](const Dims&) { return reference::dot(xs, ys, dtype); });

    if (n > 0 && lacks_sums(ctx().device(), dtype)) {
      EXPECT_THROW(blas::axpy(ctx(), 2, x.on_device(), y.on_device()), Unsupported);
    } else {
      const Scalar alpha = std::complex{-1.5, detail::is_complex(dtype) ? 0.25 : 0};
      blas::axpy(ctx(), alpha, x.on_device(), y.on_device());
      expect(y, "axpy", [&](const Dims& at) { return reference::axpy(alpha, xs, &ys, at[0]); });
      blas::axpy(ctx(), alpha, y.on_device(), y.on_device());
      expect(y, "axpy in place",
             [&](const Dims& at) { return reference::axpy(alpha, ys, &ys, at[0]); });
      blas::scal(ctx(), result.on_device(), y.on_device());
      expect(y, "scal",
             [&](const Dims& at) { return reference::axpy(result.initial(), ys, nullptr, at[0]); });
    }
    blas::copy(ctx(), x.on_device(), y.on_device());
    expect(y, "copy", [&](const Dims& at) { return Expected{reference::read(xs, at)}; });
    if (of_x.repeated != 0) return;
    blas::swap(ctx(), x.on_device(), y.on_device());
    expect(x, "swap", [&](const Dims& at) { return Expected{reference::read(ys, at)}; });
    expect(y, "swap", [&](const Dims& at) { return Expected{reference::read(xs, at)}; });
  }

  void triangular(Draw& draw) {
    const DType dtype = wide_dtypes[draw.between(0, 3)];
    const auto matrix = [&](bool is_input) {
      Placement placement =
          draw.placement(2, draw.one_in(2) ? column_major() : Placement{}, is_input);
      placement.repeated = 0;
      return placement;
    };
    const std::int64_t n = draw.between(1, draw.one_in(4) ? 3 : 40);
    const std::int64_t other = draw.between(0, draw.one_in(4) ? 2 : 20);
    const blas::Triangle triangle = draw.among({blas::Triangle::lower, blas::Triangle::upper});
    Array scalars{ctx(), dtype, {2}, {}, 3};
    const bool on_device = draw.one_in(4);
    const auto alpha = [&](const View& side) {
      return on_device ? Scalar{side.slice(0, 0, 1)} : Scalar{-1.5};
    };

    Array a{ctx(), dtype, {n, other}, matrix(true), 1};
    Array c{ctx(), dtype, {n, n}, matrix(false), 2};
    SCOPED_TRACE("syrk of " + a.text() + " into " + c.text());
    const double beta = draw.among({0.0, 0.5, 1.0});
    for (std::int64_t i = 0; i < n && beta == 0; ++i) write(c.initial(), {i, i}, std::nan(""));
    c.reset();
    blas::syrk(ctx(), a.on_device(), c.on_device(), {triangle, alpha(scalars.on_device()), beta});
    expect(c, "syrk", [&](const Dims& at) {
      return reference::syrk(a.initial(), c.initial(), {triangle, alpha(scalars.initial()), beta},
                             at);
    });

    blas::TrsmOptions options{draw.among({blas::Side::left, blas::Side::right}), triangle,
                              draw.one_in(2), alpha(scalars.on_device())};
    Array t{ctx(), dtype, {n, n}, matrix(true), 4};
    Array b{ctx(), dtype, options.side == blas::Side::left ? Dims{n, other} : Dims{other, n},
            matrix(false), 5};
    SCOPED_TRACE("trsm of " + t.text() + " into " + b.text());
    for (std::int64_t at = 0; at < n * n; ++at) {
      const Dims index{at / n, at % n};
      const bool is_diagonal = index[0] == index[1];
      const bool is_read = is_diagonal
                               ? !options.unit_diagonal
                               : (index[0] < index[1]) == (triangle == blas::Triangle::upper);
      const reference::Value value = reference::read(t.initial(), index);
      const reference::Value dominated =
          is_diagonal ? value + 3.0 : value / static_cast<double>(2 * n);
      write(t.initial(), index, is_read ? dominated : std::nan(""));
    }
    t.reset();
    blas::trsm(ctx(), t.on_device(), b.on_device(), options);
    options.alpha = alpha(scalars.initial());
    expect(b, "trsm",
           [&](const Dims& at) { return reference::trsm(t.initial(), b.initial(), options, at); });
  }
};

TEST_P(Blas, LevelOneAcrossTilesAndBlocks) {
  for (const DType dtype : floating_dtypes) {
    for (const int n : {0, 1, 7, 4096, 8191, 70001}) {
      level_1(dtype, n, {}, {});
      level_1(dtype, n, {.offset = 1}, {});
      level_1(dtype, n, {.offset = 3}, {.offset = 3});
    }
  }
  level_1(DType::f32, 2'500'003, {}, {});
  level_1(DType::f32, 600'003, {.offset = 2}, {.offset = 1});
}

TEST_P(Blas, LevelOneOnRandomStrides) {
  Draw draw{5};
  for (unsigned done = 0; done < draw_count(); ++done) {
    const DType dtype = floating_dtypes[draw.between(0, 5)];
    const std::int64_t n = draw.between(1, draw.one_in(8) ? 9000 : 300);
    const Placement x = draw.placement(1, {}, true);
    level_1(dtype, n, x, draw.placement(1, {}, false));
  }
}

TEST_P(Blas, LongSumsOfSmallIntegersAreExact) {
  Draw draw{9};
  for (unsigned done = 0; done < draw_count() / 8 && !HasFailure(); ++done) {
    const DType dtype = floating_dtypes[draw.between(0, 5)];
    const std::int64_t n = (1024 * draw.between(0, 60)) + draw.between(1, 40);
    level_1(dtype, n, draw.placement(1, {}, true), draw.placement(1, {}, false), true);

    const DType wide = detail::accumulator_of(dtype);
    const std::int64_t order = draw.between(1, 24);
    Array a{ctx(), wide, {order, n / 8}, draw.one_in(2) ? column_major() : Placement{}, 1};
    Array c{ctx(), wide, {order, order}, {}, 2};
    make_integers({&a, &c}, n / 8);
    const blas::SyrkOptions options{blas::Triangle::upper, -1, 1};
    blas::syrk(ctx(), a.on_device(), c.on_device(), options);
    expect(c, "syrk", [&](const Dims& at) {
      const Expected expected = reference::syrk(a.initial(), c.initial(), options, at);
      EXPECT_EQ(expected.tolerance, 0);
      return expected;
    });
  }
}

TEST_P(Blas, GemvAndGerOnRandomStrides) {
  Draw draw{6};
  for (unsigned done = 0; done < draw_count() / 2; ++done) {
    const DType dtype = floating_dtypes[draw.between(0, 5)];
    const auto [m, n] = std::array{draw.between(0, 70), draw.between(0, 70)};
    if (n == 0 && lacks_sums(GetParam(), dtype)) continue;
    Array a{ctx(), dtype, {m, n}, draw.placement(2, column_major(), false), 1};
    Array x{ctx(), dtype, {n}, draw.placement(1, {}, true), 2};
    Array y{ctx(), dtype, {m}, draw.placement(1, {}, false), 3};
    SCOPED_TRACE(a.text() + ", " + x.text() + ", " + y.text());
    const ConstView xs = x.initial().reshape({n, 1});
    const ConstView ys = y.initial().reshape({m, 1});
    blas::gemv(ctx(), a.on_device(), x.on_device(), y.on_device(), {2, 0.5});
    expect(y, "gemv", [&](const Dims& at) {
      return reference::matmul(a.initial(), xs, ys, {2, 0.5}, {at[0], 0});
    });
    blas::ger(ctx(), y.on_device(), x.on_device(), a.on_device(), {-2});
    expect(a, "ger",
           [&](const Dims& at) { return reference::matmul(ys, xs.t(), a.initial(), {-2, 1}, at); });
  }
}

TEST_P(Blas, SyrkAndTrsmTouchOneTriangle) {
  Draw draw{7};
  for (unsigned done = 0; done < draw_count(); ++done) triangular(draw);
}

TEST_P(Blas, ScalByZeroMultiplies) {
  for (const DType dtype : real_dtypes) {
    if (lacks_sums(GetParam(), dtype)) continue;
    Tensor x = tensor({NAN, 1, -1}, {3}, dtype);
    blas::scal(ctx(), 0, x);
    EXPECT_THAT(values(x), ElementsAre(IsNan(), 0, 0));
    EXPECT_TRUE(std::signbit(values(x)[2]));
  }
}

TEST_P(Blas, AxpyKeepsNanUnderAnAlphaOfZeroAndTakesOneFromTheDevice) {
  for (const DType dtype : real_dtypes) {
    if (lacks_sums(GetParam(), dtype)) continue;
    const Tensor x = tensor({NAN, 1, 40000}, {3}, dtype);
    Tensor y = tensor({1, 2, -40000}, {3}, dtype);
    const float large = values(x)[2];
    blas::axpy(ctx(), 0, x, y);
    EXPECT_THAT(values(y), ElementsAre(IsNan(), 2, -large));
    const Tensor two = full(2, {1}, dtype);
    blas::axpy(ctx(), two, x, y);
    EXPECT_THAT(values(y), ElementsAre(IsNan(), 4, large)) << "twice x alone would overflow f16";
  }
}

TEST_P(Blas, IamaxTakesTheFirstOfEqualsAndTheFirstNan) {
  const auto index_in = [&](const Floats& given) {
    const Tensor x = tensor(given, {given.size()});
    return blas::iamax(ctx(), x);
  };
  EXPECT_EQ(index_in({1, -7, 7, 2}), 1);
  EXPECT_EQ(index_in({0, 0}), 0);
  EXPECT_EQ(index_in({}), std::nullopt);
  Floats many(300000, 1);
  many[123456] = many[123457] = many[299999] = -INFINITY;
  EXPECT_EQ(index_in(many), 123456);
  many[200001] = many[200033] = many[250000] = NAN;
  EXPECT_EQ(index_in(many), 200001);
  many[200033] = std::nanf("0xfffff");
  EXPECT_EQ(index_in(many), 200001) << "one NaN is not larger than another";
  for (const int first : {0, 255, 256, 511, 768, 998}) {
    Floats tied(1000, 1);
    tied[first] = -2;
    tied.back() = 2;
    EXPECT_EQ(index_in(tied), first);
  }
}

TEST_P(Blas, Nrm2NeitherOverflowsNorUnderflows) {
  const auto norm_of = [&]<class T>(std::vector<T> given) {
    const Tensor x = ctx().upload(ConstView{given});
    return blas::nrm2(ctx(), x);
  };
  for (const float unit : {0x1p125F, 0x1p-147F}) {
    EXPECT_EQ(norm_of(Floats{3 * unit, -4 * unit}), 5 * unit);
  }
  for (const double unit : {0x1p1020, 0x1p484, 0x1p-513, 0x1p-1070}) {
    EXPECT_EQ(norm_of(std::vector{3 * unit, -4 * unit}), 5 * unit);
    EXPECT_EQ(norm_of(std::vector{std::complex{3 * unit, 4 * unit}}), 5 * unit);
  }
  EXPECT_EQ(norm_of(std::vector(65536, Float16{60000})), 256 * 60000);
  EXPECT_EQ(norm_of(std::vector{1e300, HUGE_VAL, 1e-300}), HUGE_VAL);
  EXPECT_THAT(norm_of(std::vector{1e300, std::nan(""), 1e-300}), IsNan());
  EXPECT_THAT(norm_of(std::vector{std::nan(""), 1e-300}), IsNan());
}

TEST_P(Blas, SixteenBitsAreSummedInF32) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor ones = full(1, {100003}, dtype);
    EXPECT_EQ(blas::asum(ctx(), ones), 100003);
    EXPECT_EQ(blas::dot(ctx(), ones, ones), 100003);
  }
}

TEST_P(Blas, ReductionsRepeatBitForBitUnderAnyWorkspaceLimit) {
  Array x{ctx(), DType::f32, {1'000'003}, {}, 1};
  for (const std::size_t limit : {1 << 30, 100, 0}) {
    if (limit < 1 << 30 && GetParam().kind() == DeviceKind::rocm) break;  // rocBLAS needs some.
    ctx().set_workspace_limit(limit);
    const double first = blas::asum(ctx(), x.on_device());
    EXPECT_TRUE(reference::asum(x.initial(), DType::f32).accepts(first, DType::f32));
    for (int time = 0; time < 30; ++time) ASSERT_EQ(blas::asum(ctx(), x.on_device()), first);
  }
}

TEST_P(Blas, IndicesPassThirtyTwoBits) {
  GEMMET_SKIP_ON_AMD("a sum of one repeated element");
  constexpr std::int64_t n = (std::int64_t{1} << 31U) + 5;
  const Tensor tiny = full(0x1p-10F, {1}, DType::f64);
  EXPECT_EQ(blas::asum(ctx(), tiny.broadcast_to({n})), 0x1p-10 * static_cast<double>(n));
}

TEST_P(Blas, WrongCallsAreRefusedByNameAndTheNextWorks) {
  Tensor x = tensor({1, 2}, {2});
  Tensor y = tensor({10, 20}, {2});
  Tensor square = full(1, {2, 2});
  Tensor wide = full(0, {1}, DType::f64);
  Tensor complex = ctx().empty(DType::c64, {2});
  EXPECT_THAT([&] { blas::dot(ctx(), x, y, wide); }, refuses("result", "f32"));
  EXPECT_THAT([&] { blas::dot(ctx(), x, y, square); }, refuses("result", "one element"));
  EXPECT_THAT([&] { blas::dot(ctx(), x, y, y.slice(0, 0, 1)); }, refuses("result", "overlaps y"));
  EXPECT_THAT([&] { blas::dot(ctx(), complex, complex); }, refuses("x", "complex"));
  EXPECT_THAT([&] { blas::gemv(ctx(), square, square, y); }, refuses("x", "has shape (2, 2)"));
  EXPECT_THAT([&] { blas::axpy(ctx(), 2, x, y.slice(0, 0, 1)); }, refuses("y", "shape"));
  EXPECT_THAT([&] { blas::axpy(ctx(), 2, y.slice(0, 1, -1, -1), y); }, refuses("y", "overlaps x"));
  EXPECT_THAT([&] { blas::scal(ctx(), std::complex{0.0, 1.0}, y); }, refuses("alpha", "complex"));
  EXPECT_THAT([&] { blas::swap(ctx(), x.slice(0, 0, 1).broadcast_to({2}), y); },
              refuses("x", "repeats"));
  EXPECT_THAT([&] { blas::gemv(ctx(), square, y, y); }, refuses("y", "overlaps x"));
  EXPECT_THAT([&] { blas::ger(ctx(), x, complex, square); }, refuses("y", "c64"));
  EXPECT_THAT([&] { blas::syrk(ctx(), square, square); }, refuses("c", "overlaps a"));
  EXPECT_THAT([&] { blas::trsm(ctx(), square, y.reshape({1, 2})); }, refuses("a", "(1, 1)"));
  blas::axpy(ctx(), 2, x, y);
  EXPECT_THAT(values(y), ElementsAre(12, 24));
  EXPECT_THAT(values(square), Each(1));
}

GEMMET_ON_EVERY_DEVICE(Blas);

}  // namespace
}  // namespace gemmet::test
