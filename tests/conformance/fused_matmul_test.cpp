// matmul with a norm or a gate, and gated_activate.

#include "support/fused_matmul.hpp"

#include "core/dtypes.hpp"
#include "families/recorded.hpp"
#include "plan/problem_text.hpp"
#include "reference/fused_matmul.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using detail::Gating;
using detail::NormKind;
using FusedMatmul = DeviceTest;
using GatedActivate = DeviceTest;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::array every_norm{NormKind::none, NormKind::rms, NormKind::layer};
constexpr std::array every_gating{Gating::none, Gating::apart, Gating::first_half,
                                  Gating::second_half};

/// With weights stored [n, k], and every operand that the fusions allow.
FusedCase whole_layer(DType dtype, const Dims& a, std::int64_t n, NormKind norm, Gating gating) {
  FusedCase call{{dtype, a, {a[-1], n}, {}, column_major()}, norm, gating};
  call.product.bias = Term{};
  call.product.options.activation = Activation::relu();
  call.product.residual_is_out = gating == Gating::none;
  call.has_gate_bias = gating != Gating::none;
  if (norm != NormKind::none) call.norm_scale = Placement{};
  if (norm == NormKind::layer) call.norm_bias = Placement{};
  return call;
}

template <class Body>
void for_each_fusion(const Body& body) {
  for (const NormKind norm : every_norm) {
    for (const Gating gating : every_gating) {
      if (norm != NormKind::none || gating != Gating::none) body(norm, gating);
    }
  }
}

TEST_P(FusedMatmul, GivesTheValuesOfItsFormula) {
  const Tensor a = tensor({3, -3, 3, 3}, {4});
  const Tensor scale = tensor({1, 2, 3, 4}, {4});
  const Tensor b = tensor({1, 0, 1, 0, 1, 1, 1, 1}, {4, 2});
  const Tensor gate = tensor({1, 0, 0, 1, 0, 0, 1, 0}, {4, 2});
  const Tensor bias = tensor({10, 20}, {2});
  Tensor out = full(0, {2});
  // The normalised row is 1, -2, 3, 4.
  const InputNorm norm{.scale = scale, .epsilon = 0};
  matmul(ctx(), a, b, out, {.norm = norm});
  EXPECT_THAT(values(out), ElementsAre(testing::FloatEq(6), testing::FloatEq(7)));
  matmul(ctx(), a, b, out, {.bias = bias, .activation = Activation::relu(), .gate = gate});
  EXPECT_THAT(values(out), ElementsAre(6 * 16, 0));
  matmul(ctx(), a, b, out, {.alpha = 2, .gate = gate, .gate_bias = bias});
  EXPECT_THAT(values(out), ElementsAre(22 * 12, 14 * 12));
  Tensor one = full(0, {});
  matmul(ctx(), a, scale, one, {.gate = a});
  EXPECT_THAT(values(one), ElementsAre(36 * 18));
}

TEST_P(FusedMatmul, EveryFusionInEveryDtype) {
  for_each_fusion([&](NormKind norm, Gating gating) {
    for (const DType dtype : real_dtypes) {
      FusedCase call = whole_layer(dtype, {3, 128}, 20, norm, gating);
      call.product.options.activation = Activation::swish();
      conform(ctx(), call);
    }
  });
}

TEST_P(FusedMatmul, EveryActivationOfTheGate) {
  for (const Activation activation : every_activation()) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      FusedCase call = whole_layer(dtype, {2, 64}, 24, NormKind::none, Gating::apart);
      call.product.options.activation = activation;
      conform(ctx(), call);
    }
  }
}

TEST_P(FusedMatmul, ExactOnSmallIntegers) {
  for_each_fusion([&](NormKind norm, Gating gating) {
    for (const std::int64_t rows : {1, 5, 19}) {
      FusedCase call =
          whole_layer(rows == 5 ? DType::f16 : DType::bf16, {rows, 1088}, 21, norm, gating);
      call.product.is_exact = true;
      call.product.wide_out = rows == 5;
      conform(ctx(), call);
    }
  });
}

TEST_P(FusedMatmul, RandomCases) {
  Draw draw{211};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure();) {
    FusedCase call{draw.matmul(), every_norm[draw.between(0, 2)], every_gating[draw.between(0, 3)]};
    MatmulCase& product = call.product;
    if (detail::is_complex(product.dtype)) continue;
    if (call.gating != Gating::none) {
      product.residual.reset();
      product.residual_is_out = false;
      product.options.beta = 0;
      call.has_gate_bias = draw.one_in(2);
      if (draw.one_in(3)) call.gate = draw.placement(product.b_shape.size(), {}, true);
    }
    if (!draw.one_in(4)) call.norm_scale = draw.placement(1, {}, true);
    if (call.norm == NormKind::layer && draw.one_in(2)) {
      call.norm_bias = draw.placement(1, {}, true);
    }
    call.wide_norm = draw.one_in(3);
    conform(ctx(), call);
    ++done;
  }
}

TEST_P(FusedMatmul, WithNothingToSumTheBiasesRemain) {
  for_each_fusion([&](NormKind norm, Gating gating) {
    conform(ctx(), whole_layer(DType::f16, {3, 0}, 5, norm, gating));
  });
}

TEST_P(FusedMatmul, NanAndHugeValuesStayInTheirRowOrColumn) {
  for_each_fusion([&](NormKind norm, Gating gating) {
    FusedCase call = whole_layer(DType::bf16, {4, 192}, 18, norm, gating);
    call.product.edit = [norm](const View& a, const View& b) {
      write(a, {1, 191}, std::nan(""));
      write(b, {7, 17}, std::nan(""));
      // Its square overflows f32.
      if (norm != NormKind::none) write(a, {2, 3}, 0x1p100);
    };
    conform(ctx(), call);
  });
}

TEST_P(FusedMatmul, RowsAndColumnsAreCutToFitTheWorkspace) {
  ctx().set_workspace_limit(4096);
  for_each_fusion([&](NormKind norm, Gating gating) {
    conform(ctx(), whole_layer(DType::f32, {3, 23, 40}, 50, norm, gating));
    conform(ctx(), whole_layer(DType::f32, {2, 24}, 700, norm, gating));
  });
}

TEST_P(FusedMatmul, HalvesOfOneMatrixAreOneProduct) {
  const Tensor a = full(1, {200, 8});
  const Tensor both = full(1, {12, 8});
  Tensor out = full(0, {200, 6});
  const auto gating_of = [&](std::int64_t gate, std::int64_t b) {
    const detail::Call call = watched(ctx(), [&] {
      matmul(ctx(), a, both.slice(0, b, b + 6).t(), out,
             {.norm = InputNorm{a.select(0, 0)}, .gate = both.slice(0, gate, gate + 6).t()});
    });
    EXPECT_TRUE(*detail::parse_problem(exact_text(*call.problem)) == *call.problem);
    return call.problem->as<detail::FusedMatmulProblem>()->gating;
  };
  EXPECT_EQ(gating_of(0, 6), Gating::first_half);
  EXPECT_EQ(gating_of(6, 0), Gating::second_half);
  EXPECT_EQ(gating_of(0, 5), Gating::apart);
}

TEST_P(FusedMatmul, TheTunerSearchesItsProducts) {
  Context tuning{
      GetParam(),
      {.tuning = {.enabled = true, .store = "", .budget = std::chrono::milliseconds{50}}}};
  const Tensor a = full(1, {70, 64}, DType::bf16);
  const Tensor scale = full(1, {64}, DType::bf16);
  const Tensor both = full(1, {64, 64}, DType::bf16);
  Tensor out = full(0, {70, 24}, DType::bf16);
  ctx().synchronize();
  for (const std::int64_t gate : {-1, 0, 1, 40}) {
    MatmulOptions options{.norm = InputNorm{.scale = scale, .centred = gate == 1}};
    if (gate >= 0) options.gate = both.slice(0, gate, gate + 24).t();
    const ConstView b = gate == 40 ? both.slice(0, 16, 40).t() : both.slice(0, 24, 48).t();
    const Explanation first = explain(tuning, [&] { matmul(tuning, a, b, out, options); }).at(0);
    EXPECT_EQ(first.source, PlanSource::measured);
    int timed = 0;
    for (const Explanation::Candidate& candidate : first.candidates) {
      EXPECT_FALSE(candidate.is_faulty) << candidate.name << ": " << candidate.refusal;
      timed += candidate.seconds ? 1 : 0;
    }
    EXPECT_GT(timed, 0);
  }
}

TEST_P(FusedMatmul, WrongCallsAreRefusedByName) {
  const Tensor a = full(1, {2, 4});
  const Tensor b = full(1, {4, 3});
  const Tensor k = full(1, {4});
  const Tensor n = full(1, {3});
  const Tensor narrow = full(1, {4, 3}, DType::f16);
  Tensor out = full(7, {2, 3});
  const auto with = [&](const MatmulOptions& options) {
    return [&, options] { matmul(ctx(), a, b, out, options); };
  };
  EXPECT_THAT(with({.gate_bias = n}), refuses("gate_bias", "needs a gate"));
  EXPECT_THAT(with({.gate = b, .gate_bias = k}), refuses("gate_bias"));
  EXPECT_THAT(with({.gate = b.t()}), refuses("gate", "shape"));
  EXPECT_THAT(with({.gate = narrow}), refuses("gate", "f16"));
  EXPECT_THAT(with({.residual = n, .gate = b}), refuses("residual"));
  EXPECT_THAT(with({.beta = 1, .gate = b}), refuses("beta"));
  EXPECT_THAT(with({.b_scale = n, .gate = b}), refuses("b_scale"));
  EXPECT_THAT(with({.norm = InputNorm{.scale = n}}), refuses("norm.scale"));
  EXPECT_THAT(with({.norm = InputNorm{.scale = narrow.select(1, 0)}}), refuses("norm.scale"));
  EXPECT_THAT(with({.norm = InputNorm{.bias = k}}), refuses("norm.bias", "centred"));
  EXPECT_THAT(with({.norm = InputNorm{.epsilon = -1}}), refuses("norm.epsilon"));
  EXPECT_THAT(with({.gate = b, .gate_bias = out}), refuses("out", "gate_bias"));
  const Tensor complex = ctx().empty(DType::c64, {3, 3});
  EXPECT_THAT([&] { matmul(ctx(), complex, complex, out, {.gate = complex}); },
              testing::ThrowsMessage<Unsupported>(HasSubstr("c64")));
  EXPECT_THAT(values(out), testing::Each(7));
}

GEMMET_ON_CPU_AND_CUDA(FusedMatmul);

TEST_P(GatedActivate, RandomCases) {
  Draw draw{212};
  const std::vector<Activation> activations = every_activation();
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    const DType dtype = real_dtypes[draw.between(0, 3)];
    const Activation activation = activations[done % activations.size()];
    const Dims shape = draw.shape(static_cast<int>(draw.between(0, 4)));
    const int rank = shape.size();
    const auto place = draw.among<char>({'x', 'g', 'o', 'o'});
    Dims gate_shape = shape;
    if (rank > 0 && place != 'g' && draw.one_in(3)) gate_shape[-1] = 1;
    Array x{ctx(), dtype, shape, draw.placement(rank, {}, place != 'x'), 1};
    Array gate{ctx(), dtype, gate_shape, draw.placement(rank, {}, place != 'g'), 2};
    Array other{ctx(), dtype, shape, draw.placement(rank, {}, false), 3};
    Array& out = place == 'x' ? x : (place == 'g' ? gate : other);
    gate.edit([](auto value) { return value.real() > 0.98 ? std::nan("") : 6 * value.real(); });
    const Output output = expecting(out, [&](const Dims& index) {
      return reference::gated_activate(x.initial(), gate.initial(), activation, index);
    });
    verify_every_way(ctx(), {&x, &gate}, {output}, [&] {
      gated_activate(ctx(), x.on_device(), gate.on_device(), activation, out.on_device());
    });
  }
}

TEST_P(GatedActivate, ExactOnSmallIntegers) {
  for (const DType dtype : real_dtypes) {
    for (const Dims& shape : {Dims{5, 512}, Dims{3, 77}}) {
      for (const Activation activation : {Activation{}, Activation::relu()}) {
        Array x{ctx(), dtype, shape, {}, 1};
        Array gate{ctx(), dtype, shape, {}, 2};
        Array out{ctx(), dtype, shape, {}, 3};
        x.make_integers(16);
        gate.make_integers(16);
        const Output output = expecting(out, [&](const Dims& index) {
          return reference::gated_activate(x.initial(), gate.initial(), activation, index);
        });
        expect_no_tolerance(output);
        verify_every_way(ctx(), {&x, &gate}, {output}, [&] {
          gated_activate(ctx(), x.on_device(), gate.on_device(), activation, out.on_device());
        });
      }
    }
  }
}

TEST_P(GatedActivate, TakesTheHalvesOfRows) {
  const Tensor both = tensor({-1, 2, 10, 20, 3, -4, 30, 40}, {2, 4});
  Tensor out = full(0, {2, 2});
  gated_activate(ctx(), both.slice(1, 2, 4), both.slice(1, 0, 2), Activation::relu(), out);
  EXPECT_THAT(values(out), ElementsAre(0, 40, 90, 0));
}

GEMMET_ON_CPU_AND_CUDA(GatedActivate);

}  // namespace
}  // namespace gemmet::test
