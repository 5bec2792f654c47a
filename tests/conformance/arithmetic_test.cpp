#include "reference/arithmetic.hpp"

#include <fmt/core.h>

#include <gemmet/arithmetic.hpp>

#include "core/dtypes.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using Complex = std::complex<double>;

struct Binary {
  const char* name;
  void (*run)(Context&, const ArrayOrNumber&, const ArrayOrNumber&, const View&);
  bool takes_complex;
};
constexpr std::array<Binary, 6> binaries{{{"add", add, true},
                                          {"subtract", subtract, true},
                                          {"multiply", multiply, true},
                                          {"divide", divide, true},
                                          {"maximum", maximum, false},
                                          {"minimum", minimum, false}}};

struct Unary {
  const char* name;
  void (*run)(Context&, const ConstView&, const View&);
};
constexpr std::array<Unary, 4> unaries{
    {{"exp", gemmet::exp}, {"log", gemmet::log}, {"sqrt", gemmet::sqrt}, {"rsqrt", rsqrt}}};

constexpr std::array dtypes{DType::f16, DType::bf16, DType::f32, DType::f64,
                            DType::i32, DType::i64,  DType::c64, DType::c128};
constexpr double infinity = std::numeric_limits<double>::infinity();

class Arithmetic : public DeviceTest {
 protected:
  void conform(const Binary& binary, Array& a, Array& b, Array& out) {
    SCOPED_TRACE(fmt::format("{} of {} and {}", binary.name, a.text(), b.text()));
    const Output expected = expecting(out, [&](const Dims& index) {
      return reference::arithmetic(binary.name, reference::read(a.initial(), index),
                                   reference::read(b.initial(), index), out.initial().dtype());
    });
    if (!detail::is_complex(out.initial().dtype())) expect_no_tolerance(expected);
    verify_every_way(ctx(), {&a, &b}, {expected},
                     [&] { binary.run(ctx(), a.on_device(), b.on_device(), out.on_device()); });
  }

  void conform(const Unary& unary, Array& x, Array& out) {
    SCOPED_TRACE(fmt::format("{} of {}", unary.name, x.text()));
    const Output expected = expecting(out, [&](const Dims& index) {
      return reference::arithmetic(unary.name, reference::read(x.initial(), index), 0,
                                   x.initial().dtype());
    });
    verify_every_way(ctx(), {&x}, {expected},
                     [&] { unary.run(ctx(), x.on_device(), out.on_device()); });
  }

  /// Every element of `a` with every one of `b`, row by row.
  template <class T>
  std::vector<T> table(const Binary& binary, const std::vector<T>& a, const std::vector<T>& b) {
    const Tensor column = ctx().upload(ConstView{a, {a.size(), 1}});
    const Tensor row = ctx().upload(ConstView{b});
    Tensor out = ctx().empty(dtype_of<T>, {a.size(), b.size()});
    binary.run(ctx(), column, row, out);
    std::vector<T> results(a.size() * b.size());
    ctx().download(out, View{results, out.shape()});
    return results;
  }

  template <class Integer>
  void conform_at_the_limits() {
    using Limits = std::numeric_limits<Integer>;
    const std::vector<Integer> edges{Limits::min(), Limits::min() + 1, -7, -1, 0, 1, 2,
                                     Limits::max()};
    for (const Binary& binary : binaries) {
      std::vector<Integer> expected;
      for (const Integer a : edges) {
        for (const Integer b : edges) {
          expected.push_back(static_cast<Integer>(
              reference::integer_arithmetic(binary.name, a, b, dtype_of<Integer>)));
        }
      }
      EXPECT_EQ(table(binary, edges, edges), expected) << binary.name;
    }
  }
};

/// `shape` without some leading dimensions, and with some sizes 1.
Dims broadcastable(const Dims& shape, Draw& draw) {
  Dims smaller;
  for (auto dim = draw.one_in(2) ? draw.between(0, shape.size()) : 0; dim < shape.size(); ++dim) {
    smaller.push_back(draw.one_in(4) ? 1 : shape[dim]);
  }
  return smaller;
}

TEST_P(Arithmetic, BroadcastsRandomLayouts) {
  Draw draw{41};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    const Binary& binary = binaries[draw.between(0, 5)];
    const DType dtype = dtypes[draw.between(0, binary.takes_complex ? 7 : 5)];
    const Dims widest = draw.shape(static_cast<int>(draw.between(0, 4)));
    const Dims a_shape = draw.one_in(3) ? broadcastable(widest, draw) : widest;
    const Dims b_shape = draw.one_in(2) ? broadcastable(widest, draw) : widest;
    const Dims shape = broadcast_shape(a_shape, b_shape);
    const bool in_a = a_shape == shape && draw.one_in(4);
    const bool in_b = b_shape == shape && draw.one_in(4);
    const auto placement = [&](const Dims& of, bool is_input) {
      Placement drawn = draw.placement(of.size(), {}, is_input);
      drawn.conjugate = detail::is_complex(dtype) && draw.one_in(3);
      return drawn;
    };
    Array a{ctx(), dtype, a_shape, placement(a_shape, !in_a), 1};
    Array b{ctx(), dtype, b_shape, placement(b_shape, !in_b), 2};
    Array separate{ctx(), dtype, shape, placement(shape, false), 3};
    if (draw.one_in(3)) {
      a.make_integers(9);
      b.make_integers(9);
    }
    Array& unless_in_a = in_b ? b : separate;
    conform(binary, a, b, in_a ? a : unless_in_a);
  }
}

TEST_P(Arithmetic, LongRowsAtEveryAlignment) {
  for (const DType dtype : {DType::f16, DType::f32, DType::c64}) {
    for (const Dims& other : {Dims{3, 2051}, Dims{2051}, Dims{3, 1}}) {
      for (const std::int64_t offset : {0, 1, 7}) {
        Array a{ctx(), dtype, {3, 2051}, {.offset = offset}, 1};
        Array b{ctx(), dtype, other, {.offset = offset % 2}, 2};
        Array out{ctx(), dtype, {3, 2051}, {.offset = offset}, 3};
        conform(binaries[1], a, b, out);
      }
    }
  }
}

TEST_P(Arithmetic, AColumnOverRowsOfEveryShortLength) {
  for (const DType dtype : {DType::bf16, DType::i32}) {
    for (std::int64_t length = 2; length <= 19; ++length) {
      Array column{ctx(), dtype, {3, 37, 1}, {.gap = 1}, 1};
      Array b{ctx(), dtype, {3, 37, length}, {.offset = length % 5}, 2};
      conform(binaries[1], column, b, b);
    }
  }
}

TEST_P(Arithmetic, ARowOrAColumnOverManyShortRows) {
  for (const DType dtype : dtypes) {
    for (const std::int64_t length : {2, 3, 100, 256, 257}) {
      const Dims shape{1500 / length + 2, length};
      const bool conjugate = detail::is_complex(dtype);
      Array row{
          ctx(), dtype, {length}, {.reversed = length == 3 ? 1U : 0U, .conjugate = conjugate}, 1};
      Array x{ctx(), dtype, shape, {.offset = 1}, 2};
      Array out{ctx(), dtype, shape, {.conjugate = conjugate}, 3};
      conform(binaries[1], row, x, out);
      conform(binaries[1], x, row, x);
      Array column{ctx(), dtype, {shape[0], 1}, {.gap = length % 2}, 4};
      conform(binaries[1], x, column, out);
      conform(binaries[1], column, x, x);
    }
  }
}

TEST_P(Arithmetic, TakesANumberOnEitherSide) {
  for (const Binary& binary : binaries) {
    for (const DType dtype : std::span{dtypes}.first(binary.takes_complex ? 8 : 6)) {
      Complex number = detail::is_floating(dtype) ? 0.3 : -3;
      if (detail::is_complex(dtype)) number.imag(-2);
      for (const bool is_first : {false, true}) {
        SCOPED_TRACE(fmt::format("{} of {}", binary.name, to_string(dtype)));
        Array x{ctx(), dtype, {5, 13}, {.gap = is_first ? 3 : 0}, 1};
        const Output expected = expecting(x, [&](const Dims& index) {
          const Complex element = reference::read(x.initial(), index);
          return reference::arithmetic(binary.name, is_first ? number : element,
                                       is_first ? element : number, dtype);
        });
        verify_every_way(ctx(), {}, {expected}, [&] {
          if (is_first) return binary.run(ctx(), number, x.on_device(), x.on_device());
          binary.run(ctx(), x.on_device(), number, x.on_device());
        });
      }
    }
  }
}

TEST_P(Arithmetic, ANumberKeepsItsPrecision) {
  // 1e5 is no f16, and 2^53 + 1 no f64.
  Tensor half = full(0.25F, {9}, DType::f16);
  multiply(ctx(), half, 1e5, half);
  EXPECT_THAT(values(half), Each(24992));
  std::vector<std::int64_t> counts{2, -2};
  Tensor wide = ctx().upload(ConstView{counts});
  add(ctx(), wide, (std::int64_t{1} << 53U) + 1, wide);
  ctx().download(wide, View{counts});
  EXPECT_THAT(counts, ElementsAre(9007199254740995, 9007199254740991));
}

TEST_P(Arithmetic, FunctionsOfRandomLayouts) {
  Draw draw{42};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    const DType dtype = dtypes[draw.between(0, 3)];
    const Dims shape = draw.shape(static_cast<int>(draw.between(0, 4)));
    const bool in_place = draw.one_in(3);
    Array x{ctx(), dtype, shape, draw.placement(shape.size(), {}, !in_place), 1};
    Array separate{ctx(), dtype, shape, draw.placement(shape.size(), {}, false), 2};
    x.edit([](auto value) { return (value + 0.75) * 6.0; });
    conform(unaries[draw.between(0, 3)], x, in_place ? x : separate);
  }
}

TEST_P(Arithmetic, FunctionsOverTheirWholeRange) {
  const std::array<double (*)(double), 4> spreads{
      [](double t) { return 110 * t; }, [](double t) { return 760 * t; },
      [](double t) { return std::exp2(152 * t); }, [](double t) { return 1 + (t * t * t); }};
  for (const DType dtype : std::span{dtypes}.first(4)) {
    for (const auto spread : spreads) {
      Array x{ctx(), dtype, {3000}, {}, 1};
      Array out{ctx(), dtype, {3000}, {}, 2};
      x.edit([&](auto value) { return spread(value.real()); });
      constexpr std::array<double, 6> edges{0.0, -0.0, 1, infinity, -infinity, NAN};
      for (std::size_t i = 0; i < edges.size(); ++i) write(x.initial(), {i}, edges[i]);
      x.reset();
      for (const Unary& unary : unaries) conform(unary, x, out);
    }
  }
}

TEST_P(Arithmetic, ExtremaKeepNanAndOrderTheZeros) {
  const Floats edges{NAN, -0.0F, 0.0F};
  for (const Binary& binary : std::span{binaries}.last(2)) {
    const Floats results = table(binary, edges, edges);
    for (const int at : {0, 1, 2, 3, 6}) EXPECT_THAT(results[at], IsNan()) << binary.name;
    const bool is_minimum = binary.run == minimum;
    EXPECT_THAT((std::array{std::signbit(results[4]), std::signbit(results[5]),
                            std::signbit(results[7]), std::signbit(results[8])}),
                ElementsAre(true, is_minimum, is_minimum, false));
  }
}

TEST_P(Arithmetic, IntegersWrapAndNeverTrap) {
  conform_at_the_limits<std::int32_t>();
  conform_at_the_limits<std::int64_t>();
  EXPECT_THAT(table<std::int32_t>(binaries[3], {-7, INT32_MIN}, {2, 0, -1}),
              ElementsAre(-3, 0, 7, -(1 << 30), 0, INT32_MIN));
}

TEST_P(Arithmetic, ComplexQuotientsAtTheEndsOfTheRange) {
  for (const auto& [dtype, most, least] :
       {std::tuple{DType::c64, 0x1.fp127, 0x1p-140}, {DType::c128, 0x1.fp1023, 0x1p-1060}}) {
    for (const auto& [of_a, of_b] : {std::pair{most, most}, {least, least}, {1.0, most}}) {
      Array a{ctx(), dtype, {50}, {}, 1};
      Array b{ctx(), dtype, {50}, {}, 2};
      Array out{ctx(), dtype, {50}, {}, 3};
      a.edit([size = of_a](auto value) { return value * size; });
      b.edit([size = of_b](auto value) { return value * size; });
      conform(binaries[3], a, b, out);
    }
  }
}

TEST_P(Arithmetic, RefusesByName) {
  Tensor x = full(1, {2, 3});
  Tensor counts = ctx().empty(DType::i32, {3});
  const Tensor half = full(1, {3}, DType::f16);
  const Tensor pair = full(1, {2});
  EXPECT_THAT([&] { add(ctx(), 1, 2, x); }, refuses("b", "must be an array"));
  EXPECT_THAT([&] { add(ctx(), x, half, x); }, refuses("b", "is f16, but a is f32"));
  EXPECT_THAT([&] { add(ctx(), x, pair, x); }, refuses("b", "does not broadcast"));
  EXPECT_THAT([&] { add(ctx(), pair, 1, x); }, refuses("out", "has shape"));
  EXPECT_THAT([&] { add(ctx(), x, x.slice(0, 0, 1), x); }, refuses("out", "overlaps b"));
  EXPECT_THAT([&] { add(ctx(), Complex{0, 1}, x, x); }, refuses("a", "complex"));
  EXPECT_THAT([&] { add(ctx(), x, 1e300, x); }, refuses("b", "range of f32"));
  EXPECT_THAT([&] { add(ctx(), counts, 0.5, counts); }, refuses("b", "not promoted"));
  EXPECT_THAT([&] { add(ctx(), counts, ~0ULL, counts); }, refuses("b", "no value of i32"));
  EXPECT_THAT([&] { add(ctx(), counts, 1LL << 31U, counts); }, refuses("b", "range of i32"));
  EXPECT_THAT([&] { gemmet::exp(ctx(), x.slice(1, 0, 2), x.slice(1, 1, 3)); },
              refuses("out", "overlaps x"));
  EXPECT_THROW(gemmet::exp(ctx(), counts, counts), Unsupported);
  EXPECT_THAT(values(x), Each(1));
}

GEMMET_ON_CPU_AND_CUDA(Arithmetic);

}  // namespace
}  // namespace gemmet::test
