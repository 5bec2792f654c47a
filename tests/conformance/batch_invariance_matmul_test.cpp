#include <cmath>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "support/candidates.hpp"
#include "support/invariance.hpp"

namespace gemmet::test {
namespace {

class InvariantMatmul : public InvarianceTest {
 protected:
  enum class Fusion : std::uint8_t { none, norm, gate, both };

  struct Sizes {
    std::int64_t rows;
    std::int64_t n;
    std::int64_t k;
  };

  /// Long in one dimension or two, as that is where the usual kernels change.
  Sizes any_sizes() {
    const std::int64_t scale = is_gpu() ? 3 : 1;
    const Sizes most = draw().among<Sizes>({{100, 100, 300}, {20, 40, 2000}, {40, 400, 200}});
    return {any_size(scale * most.rows), draw().one_in(20) ? 1 : any_size(scale * most.n),
            any_size(scale * most.k)};
  }

  View any_weights(DType dtype, const Dims& shape) {
    const int rank = shape.size();
    return random(dtype, shape,
                  draw().one_in(3) ? any_placement(rank) : Placement{column_major(rank)});
  }

  /// Magnitudes from the subnormals up, whose sums round at every step.
  View spread(DType dtype, const Dims& shape) {
    const std::int64_t least = dtype == DType::f16 ? -24 : draw().among({-20, -75, -130});
    std::vector<double> values(shape[0] * shape[1]);
    for (double& value : values) {
      value = std::ldexp(static_cast<double>(draw().between(-2047, 2047)) / 1024,
                         static_cast<int>(least + draw().between(0, 30)));
    }
    const View view = random(dtype, shape);
    copy(ctx(), ConstView{values, shape}, view);
    ctx().synchronize();
    return view;
  }

  /// For products that only some devices can keep the promise for.
  void check_unless_refused(unsigned seed, const std::function<void()>& one_case) try {
    for_each_case(seed, one_case);
  } catch (const Unsupported& refusal) {
    EXPECT_THAT(refusal.what(), testing::HasSubstr("no batch-invariant plan"));
    GTEST_SKIP() << refusal.what();
  }

  MatmulOptions any_epilogue(DType out, std::int64_t n) {
    MatmulOptions options;
    if (draw().one_in(3)) options.alpha = 0.3;
    if (draw().one_in(2)) options.bias = random(out, {n});
    if (!detail::is_complex(out) && draw().one_in(2)) {
      const std::vector<Activation> all = every_activation();
      options.activation = all[draw().between(0, std::ssize(all) - 1)];
    }
    if (draw().one_in(4)) options.precision = draw().among({Precision::tf32, Precision::f32_split});
    options.deterministic = !draw().one_in(4);
    return options;
  }

  InputNorm any_norm(DType dtype, std::int64_t k) {
    InputNorm norm{.centred = draw().one_in(3)};
    const DType affine = draw().one_in(3) ? detail::accumulator_of(dtype) : dtype;
    if (!draw().one_in(4)) norm.scale = random(affine, {k});
    if (norm.centred && draw().one_in(2)) norm.bias = random(affine, {k});
    return norm;
  }

  /// `multiply` takes a, out and the options. `options` gains the addends that have rows.
  void check_rows(DType dtype, DType out, const Sizes& sizes, MatmulOptions options,
                  const std::function<void(const View&, const View&, const MatmulOptions&)>& run) {
    const bool is_gated = options.gate || options.packed_gate != nullptr;
    const bool has_residual = !is_gated && draw().one_in(3);
    const bool is_in_place = has_residual && draw().one_in(2);
    const bool has_row_bias = draw().one_in(8);
    if (!is_gated && draw().one_in(4)) options.beta = 0.7;
    const auto addend = [&] { return random(out, {sizes.rows, sizes.n}); };
    expect_invariant({.inputs = {random(dtype, {sizes.rows, sizes.k}), addend(), addend(),
                                 random(out, {sizes.rows, draw().one_in(2) ? 1 : sizes.n})},
                      .outputs = {addend()},
                      .run = [&](const Arrays& inputs, const Arrays& outputs) {
                        copy(ctx(), inputs[1], outputs[0]);
                        if (has_residual) options.residual = is_in_place ? outputs[0] : inputs[2];
                        if (has_row_bias) options.bias = inputs[3];
                        run(inputs[0], outputs[0], options);
                      }});
  }

  void check(DType dtype, Fusion fusion) {
    const Sizes sizes = any_sizes();
    // An f32 out shows a difference in the last bit of a sum.
    const DType out = draw().one_in(2) ? detail::accumulator_of(dtype) : dtype;
    View b = any_weights(dtype, {sizes.k, sizes.n});
    MatmulOptions options = any_epilogue(out, sizes.n);
    if (fusion == Fusion::norm || fusion == Fusion::both) options.norm = any_norm(dtype, sizes.k);
    if (fusion == Fusion::gate || fusion == Fusion::both) {
      const View both = any_weights(dtype, {sizes.k, 2 * sizes.n});
      options.gate = both.slice(1, 0, sizes.n);
      if (draw().one_in(2)) b = both.slice(1, sizes.n, 2 * sizes.n);
      if (draw().one_in(2)) options.gate_bias = random(out, {sizes.n});
    }
    check_rows(dtype, out, sizes, options,
               [&](const View& a, const View& result, const MatmulOptions& given) {
                 matmul(ctx(), a, b, result, given);
               });
  }
};

GEMMET_ON_CPU_AND_CUDA(InvariantMatmul);

TEST_P(InvariantMatmul, WithAnyEpilogue) {
  for_each_case(701, [&] { check(any_real_dtype(), Fusion::none); });
}

TEST_P(InvariantMatmul, WithANorm) {
  for_each_case(702, [&] { check(any_real_dtype(), Fusion::norm); });
}

TEST_P(InvariantMatmul, WithAGate) {
  for_each_case(703, [&] { check(any_real_dtype(), draw().among({Fusion::gate, Fusion::both})); });
}

TEST_P(InvariantMatmul, ByPackedWeights) {
  for_each_case(708, [&] {
    const DType dtype =
        draw().among({DType::f16, DType::bf16, is_gpu() ? DType::bf16 : DType::f32});
    const DType out = draw().one_in(2) ? DType::f32 : dtype;
    const QuantiseOptions rounding{.bits = draw().among({4, 8}),
                                   .group_size = draw().among({0, 32, 128}),
                                   .symmetric = draw().one_in(2)};
    Sizes sizes = any_sizes();
    sizes.k = detail::round_up(sizes.k, std::max<std::int64_t>(rounding.group_size, 1));
    const auto any_packed = [&] {
      return quantise_weights(ctx(), random(DType::f32, {sizes.n, sizes.k}), rounding);
    };
    const PackedWeights b = any_packed();
    const PackedWeights gate = any_packed();
    MatmulOptions options = any_epilogue(out, sizes.n);
    if (draw().one_in(3)) options.norm = any_norm(dtype, sizes.k);
    if (draw().one_in(3)) options.packed_gate = &gate;
    check_rows(dtype, out, sizes, options,
               [&](const View& a, const View& result, const MatmulOptions& given) {
                 matmul(ctx(), a, b, result, given);
               });
  });
}

TEST_P(InvariantMatmul, WithWeightsForEachEntryOfTheBatch) {
  for_each_case(704, [&] {
    const DType dtype = any_real_dtype();
    const DType wide = detail::accumulator_of(dtype);
    const std::int64_t batch = draw().between(2, 9);
    const auto [rows, n, k] = Sizes{any_size(40), any_size(70), any_size(200)};
    const bool shares_rows = draw().one_in(3);
    const View a = random(dtype, {shares_rows ? 1 : batch, rows, k}).broadcast_to({batch, rows, k});
    const View b = any_weights(dtype, {batch, k, n});
    const View whole = random(wide, {batch, rows, n});
    matmul(ctx(), a, b, whole);
    const std::int64_t entry = draw().between(0, batch - 1);
    const std::int64_t row = draw().between(0, rows - 1);
    const View matrix = random(wide, {rows, n});
    matmul(ctx(), a.select(0, entry), b.select(0, entry), matrix);
    expect_same_bits(matrix, whole.select(0, entry));
    const View vector = random(wide, {n});
    matmul(ctx(), a.select(0, entry).select(0, row), b.select(0, entry), vector);
    expect_same_bits(vector, whole.select(0, entry).select(0, row));
  });
}

TEST_P(InvariantMatmul, OfEveryWayThatIsOffered) {
  for_each_case(705, [&] {
    const DType dtype = draw().among({DType::f16, DType::bf16});
    const auto [rows, n, k] = Sizes{any_size(70), any_size(300), 64 * draw().between(1, 6)};
    const View a = spread(dtype, {rows, k});
    const View b = spread(dtype, {n, k}).t();
    const View first = random(draw().one_in(2) ? DType::f32 : dtype, {rows, n});
    MatmulOptions options = any_epilogue(first.dtype(), n);
    if (draw().one_in(3)) options.gate = spread(dtype, {n, k}).t();
    const View out = random(first.dtype(), {rows, n});
    const detail::Call call = watched(ctx(), [&] { matmul(ctx(), a, b, out, options); });
    copy(ctx(), out, first);
    for (const Way& way : ways_to_run(ctx(), call, false)) {
      SCOPED_TRACE(way.plan->name());
      fill(ctx(), 0, out);
      way.run(nullptr);
      expect_same_bits(out, first);
    }
  });
}

TEST_P(InvariantMatmul, OfComplexNumbersOrRefused) {
  check_unless_refused(706, [&] { check(draw().among({DType::c64, DType::c128}), Fusion::none); });
}

TEST_P(InvariantMatmul, WithScalesOrRefused) {
  check_unless_refused(707, [&] {
    const DType dtype = draw().among({DType::i8, DType::f8_e4m3, DType::f8_e5m2});
    const DType out = draw().among({DType::f32, DType::bf16});
    const Sizes sizes = any_sizes();
    const View b = any_weights(dtype, {sizes.k, sizes.n});
    MatmulOptions options = any_epilogue(out, sizes.n);
    options.b_scale = random(DType::f32, {1, sizes.n});
    expect_invariant(
        {.inputs = {random(dtype, {sizes.rows, sizes.k}), random(DType::f32, {sizes.rows, 1})},
         .outputs = {random(out, {sizes.rows, sizes.n})},
         .run = [&](const Arrays& inputs, const Arrays& outputs) {
           options.a_scale = inputs[1];
           matmul(ctx(), inputs[0], b, outputs[0], options);
         }});
  });
}

TEST_P(InvariantMatmul, IsMoreThanTheUsualPlansGive) {
  EXPECT_GT(usual_differences(701, [&] { check(any_real_dtype(), Fusion::none); }), 0);
}

}  // namespace
}  // namespace gemmet::test
