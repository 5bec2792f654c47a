#include "reference/matmul_backward.hpp"

#include <fmt/core.h>

#include "core/strides.hpp"
#include "support/gradient_test.hpp"
#include "support/preactivation.hpp"

namespace gemmet::test {
namespace {

using detail::joined;
using testing::Each;
using testing::ElementsAre;

class MatmulBackward : public GradientTest {
 protected:
  struct Product {
    Array* a;
    Array* b;
    Dims shape;
    DType out;
    /// The same options on the host and on the device.
    MatmulOptions host;
    MatmulOptions device;
  };

  std::int64_t side() {
    return draw_.one_in(30)
               ? 0
               : draw_.among<std::int64_t>({1, draw_.between(2, 9), 8 * draw_.between(1, 2)});
  }

  void attach(Product& call, std::optional<ConstView> MatmulOptions::* member, Array& array) {
    call.host.*member = array.initial();
    call.device.*member = array.on_device();
  }

  Product draw_product() {
    start_case();
    const Dims batch = draw_.among<Dims>({{}, {}, {3}, {2, 3}});
    const auto [m, n, k] = std::array{side(), side(), side()};
    Product call{&input(joined(part_shape(batch), {m, k})),
                 &input(joined(part_shape(batch), {k, n})),
                 {},
                 draw_.one_in(5) ? detail::accumulator_of(dtype_) : dtype_,
                 {},
                 {}};
    call.shape = matmul_shape(call.a->initial().shape(), call.b->initial().shape());
    call.host.alpha = draw_.among({1.0, 1.0, -0.5, 0.0});
    if (!draw_.one_in(3)) call.host.activation = is_exact_ ? Activation::relu() : some_activation();
    call.device = call.host;
    const auto addend = [&]() -> Array& {
      return input(draw_.one_in(2) ? Dims{n} : part_shape(call.shape), call.out);
    };
    if (!draw_.one_in(3)) attach(call, &MatmulOptions::bias, addend());
    if (draw_.one_in(4)) {
      attach(call, &MatmulOptions::gate, input(call.b->initial().shape()));
      if (draw_.one_in(2)) attach(call, &MatmulOptions::gate_bias, addend());
    } else if (draw_.one_in(3)) {
      attach(call, &MatmulOptions::residual,
             draw_.one_in(2) ? addend() : input(call.shape, call.out));
    }
    return call;
  }

  void add_norm(Product& call) {
    InputNorm& host =
        call.host.norm.emplace(InputNorm{.epsilon = 0.25, .centred = draw_.one_in(2)});
    InputNorm& device = call.device.norm.emplace(host);
    for (const auto member : {&InputNorm::scale, &InputNorm::bias}) {
      if (draw_.one_in(4) || (member == &InputNorm::bias && !host.centred)) continue;
      Array& vector = input({call.a->initial().shape()[-1]},
                            draw_.among({dtype_, detail::accumulator_of(dtype_)}));
      host.*member = vector.initial();
      device.*member = vector.on_device();
    }
  }

  /// Of all the gradients, it asks for a random few, or for `only` that one.
  void conform(Product& call, const std::string& only = {}) {
    Array& dout = input(call.shape, call.out);
    const MatmulOptions& options = call.host;
    auto sums =
        reference::matmul_backward(call.a->initial(), call.b->initial(), dout.initial(), options);
    MatmulGradients gradients{.accumulate = draw_.one_in(3)};
    const auto ask = [&](const std::string& name, std::optional<View>& place,
                         const std::optional<ConstView>& of) {
      if (!of || (only.empty() ? draw_.one_in(6) : name != only)) return;
      const bool is_parameter = name != "da" && name != "dresidual";
      Array& own = gradient(of->shape(), of->dtype(), is_parameter);
      place = own.on_device();
      expect(own, std::move(sums.at(name)), is_parameter && gradients.accumulate);
    };
    ask("da", gradients.da, call.a->initial());
    ask("db", gradients.db, call.b->initial());
    ask("dbias", gradients.dbias, options.bias);
    ask("dresidual", gradients.dresidual, options.residual);
    ask("dgate", gradients.dgate, options.gate);
    ask("dgate_bias", gradients.dgate_bias, options.gate_bias);
    ask("dnorm_scale", gradients.dnorm_scale, options.norm.value_or(InputNorm{}).scale);
    ask("dnorm_bias", gradients.dnorm_bias, options.norm.value_or(InputNorm{}).bias);
    SCOPED_TRACE(fmt::format("{} with a gate {}, a norm {}", to_string(options.activation.kind()),
                             options.gate.has_value(), options.norm.has_value()));
    verify_call([&] {
      matmul_backward(ctx(), call.a->on_device(), call.b->on_device(), dout.on_device(), gradients,
                      call.device);
    });
  }

  static Dims kept_shape(const Product& call) {
    return call.host.gate ? joined({2}, call.shape) : call.shape;
  }

  void give_preactivation(Product& call) {
    Array& kept = input(kept_shape(call), call.out);
    call.host.preactivation = kept.initial();
    call.device.preactivation = kept.on_device();
  }

  void conform_preactivation(Product& call) {
    Array& out = gradient(call.shape, call.out, false);
    Array& kept = gradient(kept_shape(call), call.out, false);
    outputs_ = expecting_kept(call.a->initial(), call.b->initial(), call.host, out, kept);
    call.device.preactivation = kept.on_device();
    verify_call([&] {
      matmul(ctx(), call.a->on_device(), call.b->on_device(), out.on_device(), call.device);
    });
  }
};

TEST_P(MatmulBackward, RandomCalls) {
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    Product call = draw_product();
    if (draw_.one_in(4)) add_norm(call);
    if (draw_.one_in(2)) give_preactivation(call);
    conform(call);
  }
}

TEST_P(MatmulBackward, EachGradientAloneBesideANormAndAGate) {
  for (const char* name : {"da", "db", "dbias", "dgate", "dgate_bias", "dnorm_scale"}) {
    // Several times, as a drawn operand may be all zeros.
    for (const bool is_kept : {false, false, true, true, true, true}) {
      SCOPED_TRACE(name);
      start_case();
      Product call{&input({5, 8}),
                   &input({8, 6}),
                   {5, 6},
                   dtype_,
                   {.activation = Activation::silu()},
                   {.activation = Activation::silu()}};
      attach(call, &MatmulOptions::bias, input({6}));
      attach(call, &MatmulOptions::gate, input({8, 6}));
      attach(call, &MatmulOptions::gate_bias, input({6}));
      Array& scale = input({8});
      call.host.norm = InputNorm{.scale = scale.initial()};
      call.device.norm = InputNorm{.scale = scale.on_device()};
      if (is_kept) give_preactivation(call);
      conform(call, name);
    }
  }
}

TEST_P(MatmulBackward, TheForwardCallKeepsThePreactivation) {
  for (unsigned done = 0; done < draw_count() / 4 && !HasFailure(); ++done) {
    Product call = draw_product();
    if (!call.host.gate) call.host.beta = call.device.beta = draw_.among({0.0, 0.0, 0.5});
    ctx().set_batch_invariant(draw_.one_in(5));
    conform_preactivation(call);
  }
}

TEST_P(MatmulBackward, ANormedProductKeepsThePreactivation) {
  const Tensor a = tensor({-2, 2, 3, -3}, {2, 2});
  const Tensor b = tensor({1, 4}, {2, 1});
  Tensor out = full(7, {2, 1});
  Tensor kept = full(7, {2, 1});
  matmul(
      ctx(), a, b, out,
      {.activation = Activation::relu(), .norm = InputNorm{.epsilon = 0}, .preactivation = kept});
  EXPECT_THAT(values(kept), ElementsAre(testing::FloatEq(3), testing::FloatEq(-3)));
  EXPECT_THAT(values(out), ElementsAre(testing::FloatEq(3), 0));
}

// SiLU of -8.03125 is -171.08 / 65536. bf16 holds that sum as -8, which would give -176 / 65536.
TEST_P(MatmulBackward, KeepingThePreactivationAddsNoRounding) {
  constexpr double right = -171.0 / 65536;
  for (const std::int64_t columns : {1, 8}) {
    const Tensor a = tensor({-8, -0.03125}, {1, 2}, DType::bf16);
    const Tensor b = full(1, {2, columns}, DType::bf16);
    Tensor out = full(7, {1, columns}, DType::bf16);
    Tensor kept = full(7, {1, columns}, DType::bf16);
    // A vendor's GEMM cannot fuse it, and may give that even with no preactivation.
    matmul(ctx(), a, b, out, {.activation = Activation::silu()});
    const double plain = values(out).front();
    const detail::Call call = watched(ctx(), [&] {
      matmul(ctx(), a, b, out, {.activation = Activation::silu(), .preactivation = kept});
    });
    for (const Way& way : ways_to_run(ctx(), call, false)) {
      fill(ctx(), 7, out);
      fill(ctx(), 7, kept);
      way.run(nullptr);
      EXPECT_THAT(values(kept), Each(-8)) << way.plan->name();
      const bool is_unrounded = way.candidate == "hopper" || way.candidate == "unfuse";
      EXPECT_THAT(values(out), Each(testing::AnyOf(right, is_unrounded ? right : plain)))
          << way.plan->name();
    }
  }
}

TEST_P(MatmulBackward, Vectors) {
  const Tensor matrix = tensor({1, 2, 3, 4}, {2, 2});
  const Tensor vector = tensor({10, 1}, {2});
  const Tensor dout = tensor({1, -1}, {2});
  Tensor dmatrix = full(7, {2, 2});
  Tensor dvector = full(7, {2});
  Tensor dbias = full(7, {2});
  matmul_backward(ctx(), matrix, vector, dout, {dmatrix, dvector, dbias}, {.bias = vector});
  EXPECT_THAT(values(dmatrix), ElementsAre(10, 1, -10, -1));
  EXPECT_THAT(values(dvector), ElementsAre(-2, -2));
  EXPECT_THAT(values(dbias), ElementsAre(1, -1));
  matmul_backward(ctx(), vector, matrix, dout, {dvector, dmatrix});
  EXPECT_THAT(values(dmatrix), ElementsAre(10, -10, 1, -1));
  EXPECT_THAT(values(dvector), ElementsAre(-1, -1));
  matmul_backward(ctx(), vector, dout, vector.select(0, 0), {dvector, dbias});
  EXPECT_THAT(values(dvector), ElementsAre(10, -10));
  EXPECT_THAT(values(dbias), ElementsAre(100, 10));
}

TEST_P(MatmulBackward, ASmallLimitCutsTheRowsAndStillRoundsOnce) {
  constexpr std::int64_t rows = 3001;
  const Tensor a = full(1, {rows, 16}, DType::bf16);
  const Tensor b = full(1, {16, 64}, DType::bf16);
  const Tensor dout = full(1, {rows, 64}, DType::bf16);
  Tensor da = full(7, {rows, 16}, DType::bf16);
  Tensor db = full(8, {16, 64}, DType::bf16);
  Tensor dbias = full(8, {64});
  ctx().set_workspace_limit(200'000);
  matmul_backward(ctx(), a, b, dout, {.da = da, .db = db, .dbias = dbias, .accumulate = true},
                  {.bias = b.select(0, 0), .activation = Activation::relu()});
  EXPECT_THAT(values(da), Each(64));
  EXPECT_THAT(values(db), Each(3008));
  EXPECT_THAT(values(dbias), Each(rows + 8));
}

TEST_P(MatmulBackward, RefusesWhatItCannotDifferentiate) {
  const Tensor a = full(1, {2, 2});
  Tensor da = full(7, {2, 2});
  EXPECT_THAT(
      [&] { matmul_backward(ctx(), a, a, a, {da}, {.beta = 1, .activation = Activation::relu()}); },
      refuses("preactivation"));
  EXPECT_THAT([&] { matmul_backward(ctx(), a, a, a, {.dbias = da}); }, refuses("dbias"));
  const ConstView inside = da.select(0, 1).select(0, 1);
  EXPECT_THAT([&] { matmul_backward(ctx(), a, a, a, {.db = da}, {.alpha = inside}); },
              refuses("db"));
  Tensor out = full(7, {2, 2});
  EXPECT_THAT([&] { matmul(ctx(), a, a, out, {.gate = a, .preactivation = da}); },
              refuses("preactivation"));
  EXPECT_THAT([&] { matmul(ctx(), a, a, out, {.alpha = inside, .preactivation = da}); },
              refuses("preactivation"));
  EXPECT_THAT([&] { matmul(ctx(), a, a, out, {.preactivation = out}); }, refuses("preactivation"));
  EXPECT_THAT(values(da), Each(7));
  EXPECT_THAT(values(out), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(MatmulBackward);

}  // namespace
}  // namespace gemmet::test
