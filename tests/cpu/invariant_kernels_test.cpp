// The CPU's batch-invariant kernels: that they are right, and invariant on each instruction set.

#include "backends/cpu/attention/decode_products.hpp"
#include "backends/cpu/gemm/kernels/microkernel.hpp"
#include "core/dtypes.hpp"
#include "plan/planner.hpp"
#include "reference/reduction.hpp"
#include "support/attention_draw.hpp"
#include "support/candidates.hpp"
#include "support/invariance.hpp"
#include "support/packed.hpp"

namespace gemmet::test {
namespace {

using detail::cpu::InstructionSet;
using detail::cpu::Microkernel;
using detail::cpu::microkernels_for;

class InvariantKernels : public InvarianceTest {
 protected:
  /// Makes a call, and then runs its problem by one variant of the first candidate.
  void run_variant(std::string_view variant, const std::function<void()>& one_shot) {
    const detail::Call call = watched(ctx(), one_shot);
    detail::ContextState& state = detail::ContextState::of(ctx());
    const detail::Offer offer = detail::Planner{state.backend()}.ask(
        state.backend().candidates(*call.problem).front(), *call.problem, variant);
    ASSERT_TRUE(offer) << offer.refusal;
    detail::AnyArguments arguments = call.arguments;
    arguments.workspace = nullptr;
    detail::Submission{state}.run(*call.problem, offer.plan, arguments);
  }

  /// Each count of rows takes another kernel than the whole, or another pass of one.
  void check_rows(std::string_view variant, const View& a, std::int64_t n,
                  const std::function<void(const View&, const View&)>& multiply) {
    SCOPED_TRACE(variant);
    const DType wide = detail::accumulator_of(a.dtype());
    const View whole = random(wide, {a.shape()[0], n});
    run_variant(variant, [&] { multiply(a, whole); });
    for (const std::int64_t count : {1, 2, 3, 5, 8, 17}) {
      const View part = random(wide, {count, n});
      run_variant(variant, [&] { multiply(a.slice(0, count, 2 * count), part); });
      expect_same_bits(part, whole.slice(0, count, 2 * count));
    }
  }

  /// The loops, which take a call with no workspace, against the usual plan.
  void check_loops(const View& a, std::int64_t n,
                   const std::function<void(const View&, const View&)>& multiply) {
    const DType wide = detail::accumulator_of(a.dtype());
    const std::array outs{random(wide, {3, n}), random(wide, {3, n})};
    const std::size_t limit = ctx().workspace_limit();
    ctx().set_workspace_limit(0);
    multiply(a.slice(0, 0, 3), outs[0]);
    ctx().set_workspace_limit(limit);
    multiply(a.slice(0, 0, 3), outs[1]);
    expect_same_bits(outs[0], outs[1]);
  }
};

GEMMET_ON_DEVICES(InvariantKernels, Device::cpu());

TEST_P(InvariantKernels, DenseProductsOnEachInstructionSet) {
  constexpr std::int64_t n = 21;
  for (const DType dtype : real_dtypes) {
    for (const auto& [k, placement] : {std::pair{4803, column_major()}, {1063, Placement{}}}) {
      const View a = random(dtype, {34, k});
      const View b = random(dtype, {k, n}, placement);
      const auto multiply = [&](const View& rows, const View& out) { matmul(ctx(), rows, b, out); };
      check_loops(a, n, multiply);
      for (const Microkernel* kernel : microkernels_for(dtype)) {
        if (kernel->needs != InstructionSet::amx) check_rows(kernel->name, a, n, multiply);
      }
    }
  }
}

TEST_P(InvariantKernels, AnotherRowsSubnormalChangesNothing) {
  const View a = random(DType::bf16, {34, 700});
  const View b = random(DType::bf16, {700, 40}, column_major());
  fill(ctx(), 0x1p-130, a.slice(0, 0, 1));
  const auto multiply = [&](const View& rows, const View& out) { matmul(ctx(), rows, b, out); };
  for (const Microkernel* kernel : microkernels_for(DType::bf16)) {
    if (kernel->needs != InstructionSet::amx) check_rows(kernel->name, a, 40, multiply);
  }
}

TEST_P(InvariantKernels, PackedProductsOnEachInstructionSet) {
  constexpr std::int64_t n = 70;
  for (const WeightsCase& weights : {WeightsCase{{n, 672}, 4, 96, Zeros::codes},
                                     {{n, 603}, 8, 0, Zeros::floats, DType::f32},
                                     {{n, 544}, 4, 32, Zeros::offsets, DType::f16},
                                     {{n, 640}, 8, 64, Zeros::codes, DType::f16, true}}) {
    const PackedWeights b = RandomWeights{weights}.pack(ctx());
    const View a = random(DType::bf16, {60, weights.shape[1]});
    const auto multiply = [&](const View& rows, const View& out) { matmul(ctx(), rows, b, out); };
    check_loops(a, n, multiply);
    for (const Microkernel* kernel : microkernels_for(DType::f32)) {
      check_rows(kernel->name, a, n, multiply);
    }
  }
}

TEST_P(InvariantKernels, ScaledProducts) {
  for_each_case(800, [&] {
    const DType dtype = draw().among({DType::i8, DType::f8_e4m3, DType::f8_e5m2});
    const auto [rows, n, k] = std::array{any_size(40), any_size(70), any_size(1200)};
    const View b = random(dtype, {k, n}, any_placement(2));
    MatmulOptions options{.alpha = 0.3, .bias = random(DType::f32, {n})};
    options.b_scale = random(DType::f32, {n});
    expect_invariant({.inputs = {random(dtype, {rows, k}), random(DType::f32, {rows, 1})},
                      .outputs = {random(DType::f32, {rows, n})},
                      .run = [&](const Arrays& in, const Arrays& out) {
                        options.a_scale = in[1];
                        matmul(ctx(), in[0], b, out[0], options);
                      }});
  });
}

TEST_P(InvariantKernels, AttentionOnEachInstructionSet) {
  constexpr std::int64_t length = 150;
  const AttentionOptions options{.causal = Causal::bottom_right, .window = {{.before = 77}}};
  for (const DType dtype : {DType::f32, DType::f64}) {
    const View q = random(dtype, {1, 3, length, 40});
    const View k = random(dtype, {1, 1, length, 40});
    const View v = random(dtype, {1, 1, length, 80});
    const View whole = random(dtype, {1, 3, length, 80});
    const View token = random(dtype, {1, 3, 1, 80});
    for (const auto& products : detail::cpu::attention::decode_products_for(dtype)) {
      run_variant(products.name, [&] { attention(ctx(), q, k, v, whole, options); });
      for (std::int64_t end = 1; end <= length; end += 7) {
        run_variant(products.name, [&] {
          attention(ctx(), q.slice(2, end - 1, end), k.slice(2, 0, end), v.slice(2, 0, end), token,
                    options);
        });
        expect_same_bits(token, whole.slice(2, end - 1, end));
      }
    }
  }
}

TEST_P(InvariantKernels, DenseProductsAreRight) {
  for (const DType dtype : real_dtypes) {
    MatmulCase call{dtype, {2, 11, 70}, {2, 70, 9}, column_major(3), {}, column_major(3)};
    call.bias = call.residual = Term{};
    call.options = {.alpha = 0.5, .beta = -2, .activation = Activation::silu()};
    conform(ctx(), call);
  }
}

TEST_P(InvariantKernels, SumsAreRight) {
  for_each_case(801, [&] {
    const DType dtype = any_real_dtype();
    const Dims shape = draw().among<Dims>(
        {{any_size(9), any_size(20), any_size(600)}, {any_size(600), any_size(5), any_size(20)}});
    Array x{ctx(), dtype, shape, any_placement(3), 1};
    // Partial sums of these overflow f64, where a mean does not.
    const bool is_mean = draw().one_in(2);
    if (dtype == DType::f64 && is_mean) x.edit([](auto value) { return value * 1e308; });
    const ReduceOptions options{draw().among<Dims>({{0}, {1}, {2}, {0, 2}, {0, 1, 2}})};
    Array out{ctx(), dtype, reduced_shape(shape, options), {}, 2};
    const Output expected = expecting(out, [&](const Dims& index) {
      return reference::reduction(is_mean ? "mean" : "sum", x.initial(), options, dtype, index);
    });
    verify_every_way(ctx(), {&x}, {expected}, [&] {
      (is_mean ? mean : sum)(ctx(), x.on_device(), out.on_device(), options);
    });
  });
}

TEST_P(InvariantKernels, AStagedNormIsThatOfItsFlattenedRow) {
  const View x = random(DType::f32, {5, 6, 7}, column_major(3));
  const View residual = random(DType::f32, {5, 6, 7}, {.gap = 1});
  const View scale = random(DType::f32, {6, 1});
  const std::array outs{random(DType::f32, {5, 6, 7}), random(DType::f32, {5, 6, 7}, {.gap = 2})};
  layer_norm(ctx(), x, outs[0], {.scale = scale, .axis = -2, .residual = residual, .sum = outs[1]});
  const auto flat = [&](const View& view) {
    return moved(view.broadcast_to({5, 6, 7}), {}).reshape({5, 42});
  };
  const std::array expected{random(DType::f32, {5, 42}), random(DType::f32, {5, 42})};
  layer_norm(ctx(), flat(x), expected[0],
             {.scale = flat(scale).select(0, 0), .residual = flat(residual), .sum = expected[1]});
  for (std::size_t at = 0; at < 2; ++at) expect_same_bits(flat(outs[at]), expected[at]);
}

TEST_P(InvariantKernels, AttentionIsRight) {
  const auto check = [&](const AttentionCase& call) {
    AttentionArrays arrays{ctx(), call};
    verify(arrays.outputs(1e6), arrays.text(), [&] { arrays.run(); });
  };
  AttentionDraw draw{802, GetParam()};
  for (int left = 20; left > 0; --left) check(draw.any());
  check({.dtype = DType::f32,
         .group = 3,
         .queries = 40,
         .keys = 300,
         .head_size = 16,
         .options = {.window = SlidingWindow{101, 7}},
         .page_size = 5,
         .unused = NAN});
}

}  // namespace
}  // namespace gemmet::test
