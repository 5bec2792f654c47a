#include "core/dtypes.hpp"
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

TEST_P(InvariantMatmul, IsMoreThanTheUsualPlansGive) {
  EXPECT_GT(usual_differences(701, [&] { check(any_real_dtype(), Fusion::none); }), 0);
}

}  // namespace
}  // namespace gemmet::test
