// Products of FP8 and i8.

#include "core/strides.hpp"
#include "ops/scalars.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

struct ScaledCase {
  DType a_dtype;
  DType b_dtype;
  DType out_dtype;
  /// For its shapes, its placements and its scalars.
  MatmulCase call;
  std::optional<Term> a_scale = std::nullopt;
  std::optional<Term> b_scale = std::nullopt;
  bool has_nan = false;
  bool is_exact = false;
};

class ScaledMatmul : public DeviceTest {
 protected:
  /// An operand that broadcasts against `widest`, or half of the time none.
  std::optional<Term> maybe_term(Dims widest) {
    if (draw_.one_in(2)) return std::nullopt;
    for (std::int64_t& size : widest) size = draw_.one_in(3) ? 1 : size;
    if (draw_.one_in(5)) widest = {};
    return Term{widest, draw_.placement(widest.size(), {}, true)};
  }

  ScaledCase random_case() {
    const bool is_integer = draw_.one_in(2);
    const auto input_dtype = [&] {
      return is_integer ? DType::i8 : draw_.among({DType::f8_e4m3, DType::f8_e5m2});
    };
    const MatmulCase drawn = draw_.matmul();
    ScaledCase scaled{input_dtype(),
                      input_dtype(),
                      DType::i32,
                      {{}, drawn.a_shape, drawn.b_shape, drawn.a, drawn.b, drawn.out}};
    MatmulCase& call = scaled.call;
    const Dims shape = matmul_shape(call.a_shape, call.b_shape);
    if (detail::count_of(shape) < 600 && draw_.one_in(2)) {
      call.a_shape[call.a_shape.size() - 1] = call.b_shape[call.b_shape.size() - 2] =
          draw_.between(1000, 1100);
    }
    if (is_integer && draw_.one_in(3)) return scaled;
    scaled.out_dtype = draw_.among({DType::f16, DType::bf16, DType::f32});
    Dims rows = shape;
    Dims columns = shape;
    rows[shape.size() - 1] = columns[shape.size() - 2] = 1;
    scaled.a_scale = maybe_term(rows);
    scaled.b_scale = maybe_term(columns);
    call.bias = maybe_term(shape);
    call.options = {.alpha = draw_.among({1.0, -0x1p-6}), .beta = draw_.among({0.0, 0.5})};
    call.options.activation = draw_.among({Activation::identity(), Activation::relu()});
    return scaled;
  }

  /// Returns the names of the candidates that ran.
  std::set<std::string> conform_scaled(const ScaledCase& scaled) {
    const MatmulCase& call = scaled.call;
    const auto array_of = [&](const std::optional<Term>& term, DType dtype, unsigned seed) {
      return term ? std::make_unique<Array>(ctx(), dtype, term->shape, term->placement, seed)
                  : nullptr;
    };
    Array a{ctx(), scaled.a_dtype, call.a_shape, call.a, 1};
    Array b{ctx(), scaled.b_dtype, call.b_shape, call.b, 2};
    Array out{ctx(), scaled.out_dtype, matmul_shape(call.a_shape, call.b_shape), call.out, 3};
    const auto a_scale = array_of(scaled.a_scale, DType::f32, 4);
    const auto b_scale = array_of(scaled.b_scale, DType::f32, 5);
    const auto bias = array_of(call.bias, scaled.out_dtype, 6);
    if (scaled.is_exact) {
      // Small enough that the scaled sums are exact too.
      for (Array* input : {&a, &b}) input->make_integers(4);
      for (Array* term : {a_scale.get(), b_scale.get(), bias.get(), &out}) {
        if (term != nullptr) term->make_integers(term == bias.get() || term == &out ? 4096 : 3);
      }
    }
    if (scaled.has_nan) write(a.initial(), {1, 1}, std::nan(""));
    const auto options_on = [&](View (Array::*side)()) {
      MatmulOptions options = call.options;
      if (a_scale) options.a_scale = (*a_scale.*side)();
      if (b_scale) options.b_scale = (*b_scale.*side)();
      if (bias) options.bias = (*bias.*side)();
      return options;
    };
    const MatmulOptions on_host = options_on(&Array::initial);
    const Output expected = expecting(out, [&](const Dims& index) {
      return reference::matmul_on(GetParam(), a.initial(), b.initial(), out.initial(), on_host,
                                  index);
    });
    if (scaled.is_exact) expect_no_tolerance(expected);
    const MatmulOptions options = options_on(&Array::on_device);
    std::set<std::string> ran = verify_every_way(
        ctx(), {&a, &b, a_scale.get(), b_scale.get(), bias.get()}, {expected},
        [&] { matmul(ctx(), a.on_device(), b.on_device(), out.on_device(), options); });
    verify({expected}, "the plan form",
           [&] { run_planned(a.on_device(), b.on_device(), out.on_device(), options); });
    return ran;
  }

  void run_planned(const ConstView& a, const ConstView& b, const View& out,
                   const MatmulOptions& options) {
    const MatmulPlan plan{ctx(),
                          a.layout(),
                          b.layout(),
                          out.layout(),
                          {.beta = detail::beta_use(options.beta),
                           .bias = layout_of(options.bias),
                           .activation = options.activation,
                           .a_scale = layout_of(options.a_scale),
                           .b_scale = layout_of(options.b_scale)}};
    plan.run(ctx(), a, plan.prepare(ctx(), b), out,
             {.alpha = options.alpha,
              .beta = options.beta,
              .bias = options.bias,
              .a_scale = options.a_scale,
              .b_scale = options.b_scale});
  }

 private:
  Draw draw_{21};
};

TEST_P(ScaledMatmul, ConformsOnRandomCalls) {
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    conform_scaled(random_case());
  }
}

TEST_P(ScaledMatmul, IsExactOnSmallIntegers) {
  for (unsigned done = 0; done < draw_count() / 4 && !HasFailure(); ++done) {
    ScaledCase scaled = random_case();
    scaled.is_exact = true;
    if (scaled.call.options.alpha.value() != 1.0) scaled.call.options.alpha = -0.25;
    conform_scaled(scaled);
  }
}

TEST_P(ScaledMatmul, ConformsInTheLayoutOfALinearLayer) {
  using enum DType;
  const std::array<std::array<std::optional<Term>, 2>, 4> scales{
      {{}, {Term{}, Term{}}, {Term{{144, 1}}, Term{{272}}}, {Term{}, Term{{272}}}}};
  std::set<std::string> ran;
  for (const auto& [a, b, out] : {std::array{f8_e4m3, f8_e4m3, bf16},
                                  {f8_e4m3, f8_e5m2, f32},
                                  {f8_e5m2, f8_e4m3, f16},
                                  {f8_e5m2, f8_e5m2, f16},
                                  {i8, i8, bf16}}) {
    for (const auto& [a_scale, b_scale] : scales) {
      ScaledCase scaled{a,       b,      out, {{}, {144, 288}, {288, 272}, {}, column_major()},
                        a_scale, b_scale};
      scaled.has_nan = a != i8;
      if (a_scale) scaled.call.bias = Term{{272}};
      if (a_scale && out != f16) scaled.call.options.activation = Activation::relu();
      ran.merge(conform_scaled(scaled));
      scaled.is_exact = true;
      scaled.call.options.beta = a_scale ? 0 : 1;
      conform_scaled(scaled);
    }
  }
  ran.merge(conform_scaled({i8, i8, i32, {{}, {144, 288}, {288, 272}, {}, column_major()}}));
  if (GetParam() != Device::cpu()) {
    EXPECT_THAT(ran, testing::IsSupersetOf({"cublaslt", "unfuse", "widen"}));
  }
}

TEST_P(ScaledMatmul, ALongSumOfFp8KeepsItsSmallTerms) {
  constexpr std::int64_t depth = 1 << 16;
  for (const std::int64_t rows : {16, 256}) {
    const Tensor a = full(1.125, {rows, depth}, DType::f8_e4m3);
    Tensor out = ctx().empty(DType::f32, {rows, rows});
    matmul(ctx(), a, a.t(), out);
    EXPECT_THAT(values(out), Each(1.125 * 1.125 * depth));
  }
}

TEST_P(ScaledMatmul, ScalesRowsAndColumnsBeforeTheBias) {
  const Tensor a = tensor({1, 2, 3, NAN}, {2, 2}, DType::f8_e4m3);
  const Tensor b = tensor({1, 0, 1, 1}, {2, 2}, DType::f8_e5m2);
  const Tensor a_scale = tensor({10, 1}, {2, 1});
  const Tensor b_scale = tensor({2, -1}, {2});
  const Tensor bias = full(1, {2}, DType::bf16);
  Tensor out = ctx().empty(DType::bf16, {2, 2});
  matmul(ctx(), a, b, out, {.bias = bias, .a_scale = a_scale, .b_scale = b_scale});
  EXPECT_THAT(values(out), ElementsAre(61, -19, IsNan(), IsNan()));
}

TEST_P(ScaledMatmul, IntegerSumsAreExactAndSaturate) {
  const auto sum_of = [&](float value, std::int64_t depth) {
    const Tensor row = full(value, {1, depth}, DType::i8);
    Tensor out = full(7, {1, 1}, DType::i32);
    matmul(ctx(), row, row.t(), out);
    std::array<std::int32_t, 1> sum{};
    ctx().download(out, View{sum, {1, 1}});
    return sum[0];
  };
  for (const std::int64_t depth : {0, 1024, 1025, 100001}) {
    EXPECT_EQ(sum_of(127, depth), depth * 127 * 127);
    EXPECT_EQ(sum_of(-128, depth), depth * 128 * 128);
  }
  EXPECT_EQ(sum_of(-128, 1 << 17), INT32_MAX);
  EXPECT_EQ(sum_of(3, 300001), 2700009);
}

TEST_P(ScaledMatmul, ConformsOnALongSumOfIntegersAndOnSharedWeights) {
  using enum DType;
  conform_scaled({i8, i8, f32, {{}, {5, 270001}, {270001, 3}}, Term{{5, 1}}});
  conform_scaled({f8_e4m3, f8_e4m3, f16, {{}, {3, 20, 48}, {48, 32}, {.gap = 16}, column_major()}});
}

TEST_P(ScaledMatmul, ConformsWithOddRowsOrNeitherInputTransposed) {
  using enum DType;
  conform_scaled({f8_e4m3, f8_e4m3, f16, {{}, {63, 64}, {64, 63}, {}, column_major()}});
  conform_scaled({f8_e4m3, f8_e4m3, f16, {{}, {64, 64}, {64, 64}}});
}

TEST_P(ScaledMatmul, NeedsNoWorkspace) {
  ctx().set_workspace_limit(0);
  const Tensor a = full(0.5, {63, 40}, DType::f8_e4m3);
  Tensor out = ctx().empty(DType::f16, {63, 63});
  matmul(ctx(), a, a.t(), out);
  EXPECT_THAT(values(out), Each(10));
}

GEMMET_ON_CPU_AND_CUDA(ScaledMatmul);

class ScaledRefusals : public DeviceTest {
 protected:
  auto multiplying(DType a, DType b, DType out, const MatmulOptions& options = {}) {
    return [=, this] {
      const Tensor left = ctx().empty(a, {2, 3});
      const Tensor right = ctx().empty(b, {3, 4});
      Tensor product = ctx().empty(out, {2, 4});
      matmul(ctx(), left, right, product, options);
    };
  }
};

TEST_P(ScaledRefusals, NameTheArgument) {
  using enum DType;
  const Tensor one = full(1, {});
  const Tensor half = full(1, {}, f16);
  const Tensor four = full(1, {4});
  EXPECT_THAT(multiplying(i8, f8_e4m3, f32), refuses("b", "f8_e4m3"));
  EXPECT_THAT(multiplying(f8_e5m2, f16, f32), refuses("b", "f16"));
  EXPECT_THAT(multiplying(f8_e4m3, f8_e4m3, i32), refuses("out", "f16, bf16 or f32"));
  EXPECT_THAT(multiplying(i8, i8, i8), refuses("out", "i32"));
  EXPECT_THAT(multiplying(i8, i8, f16, {.bias = one}), refuses("bias", "f32"));
  EXPECT_THAT(multiplying(i8, i8, f16, {.a_scale = half}), refuses("a_scale", "f32"));
  EXPECT_THAT(multiplying(i8, i8, f16, {.a_scale = four}), refuses("a_scale", "(2, 1)"));
  EXPECT_THAT(multiplying(i8, i8, f16, {.b_scale = four.reshape({4, 1})}),
              refuses("b_scale", "(1, 4)"));
  EXPECT_THAT(multiplying(f32, f32, f32, {.b_scale = one}), refuses("b_scale", "FP8"));
  EXPECT_THAT(multiplying(i8, i8, i32, {.a_scale = one}), refuses("a_scale", "bare"));
  EXPECT_THAT(multiplying(i8, i8, i32, {.alpha = 2}), refuses("alpha", "bare"));
  EXPECT_THAT(multiplying(i8, i8, i32, {.beta = 1}), refuses("beta", "bare"));
  if (GetParam() == Device::rocm()) {
    EXPECT_THROW(multiplying(i8, i8, i32)(), Unsupported);
  }
}

TEST_P(ScaledRefusals, OtherOperationsTakeNoFp8) {
  const Tensor x = ctx().empty(DType::f8_e4m3, {1, 1, 1});
  Tensor out = ctx().empty(DType::f8_e4m3, {1, 1, 1});
  EXPECT_THROW(max_pool(ctx(), x, 1, out), Unsupported);
  EXPECT_THROW(conv(ctx(), x, x, out), Unsupported);
  EXPECT_THROW(softmax(ctx(), x, out), Unsupported);
  EXPECT_THROW(blas::asum(ctx(), x.reshape({1})), Unsupported);
}

GEMMET_ON_EVERY_DEVICE(ScaledRefusals);

}  // namespace
}  // namespace gemmet::test
