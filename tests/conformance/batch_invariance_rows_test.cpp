#include <limits>

#include "core/dtypes.hpp"
#include "support/invariance.hpp"

namespace gemmet::test {
namespace {

class InvariantRows : public InvarianceTest {
 protected:
  /// Many short rows, or a few long ones.
  Dims any_shape() {
    const Dims most = draw().among<Dims>({{600, 40}, {60, 600}, {12, 5000}, {3, 40000}});
    return {any_size(most[0] * (is_gpu() ? 4 : 1)), any_size(most[1])};
  }

  /// With one output like x.
  void check(const Arrays& inputs, const std::function<void(const Arrays&, const View&)>& run) {
    expect_invariant({.inputs = inputs,
                      .outputs = {random(inputs[0].dtype(), inputs[0].shape())},
                      .run = [&](const Arrays& in, const Arrays& out) { run(in, out[0]); }});
  }

  Activation any_activation() {
    const std::vector<Activation> all = every_activation();
    return all[draw().between(0, std::ssize(all) - 1)];
  }
};

GEMMET_ON_CPU_AND_CUDA(InvariantRows);

TEST_P(InvariantRows, Norms) {
  for_each_case(711, [&] {
    const Dims shape = any_shape();
    const DType dtype = any_real_dtype();
    const DType wide = detail::accumulator_of(dtype);
    const auto any_width = [&] { return draw().one_in(4) ? wide : dtype; };
    const bool is_rms = draw().one_in(2);
    const bool has_residual = draw().one_in(3);
    const bool has_statistics = draw().one_in(2);
    LayerNormOptions options;
    const DType affine = any_width();
    if (!draw().one_in(4)) options.scale = random(affine, {shape[1]});
    if (draw().one_in(2)) options.bias = random(affine, {shape[1]});
    expect_invariant(
        {.inputs = {random(dtype, shape, {}, 3), random(dtype, shape)},
         .outputs = {random(any_width(), shape), random(dtype, shape), random(wide, {shape[0], 1}),
                     random(wide, {shape[0], 1})},
         .run = [&](const Arrays& in, const Arrays& out) {
           for (const View& output : out) fill(ctx(), 0, output);
           if (has_residual) std::tie(options.residual, options.sum) = std::pair{in[1], out[1]};
           if (has_statistics) {
             std::tie(options.mean, options.inverse_deviation) = std::pair{out[2], out[3]};
           }
           if (!is_rms) return layer_norm(ctx(), in[0], out[0], options);
           rms_norm(ctx(), in[0], out[0],
                    {.scale = options.scale, .residual = options.residual, .sum = options.sum});
         }});
  });
}

TEST_P(InvariantRows, NormsOverSeveralDimensions) {
  for_each_case(712, [&] {
    const Dims shape{any_size(30), any_size(9), any_size(100)};
    check({random(any_real_dtype(), shape)},
          [&](const Arrays& in, const View& out) { layer_norm(ctx(), in[0], out, {.axis = -2}); });
  });
}

TEST_P(InvariantRows, Softmax) {
  for_each_case(713, [&] {
    const auto function = draw().one_in(3) ? log_softmax : softmax;
    const SoftmaxOptions options{.scale = draw().among({1.0, 0.37, -2.0})};
    check({random(any_real_dtype(), any_shape(), {}, 6)},
          [&](const Arrays& in, const View& out) { function(ctx(), in[0], out, options); });
  });
}

TEST_P(InvariantRows, SoftmaxIgnoresTheWidthThatIsMasked) {
  for_each_case(714, [&] {
    const Dims shape = any_shape();
    const DType dtype = any_real_dtype();
    const auto function = draw().one_in(3) ? log_softmax : softmax;
    const bool is_causal = shape[0] <= shape[1] && draw().one_in(2);
    std::vector<std::int64_t> lengths(shape[0]);
    for (std::int64_t row = 0; row < shape[0]; ++row) {
      lengths[row] = is_causal ? shape[1] - shape[0] + row + 1 : any_size(shape[1]);
    }
    SoftmaxOptions masked{.causal = is_causal ? Causal::bottom_right : Causal::none};
    if (!is_causal) masked.lengths = indices(lengths, {shape[0]});
    const View x = random(dtype, shape, {}, 6);
    const View whole = random(dtype, shape);
    function(ctx(), x, whole, masked);
    for (int trial = 0; trial < 4; ++trial) {
      const std::int64_t row = draw().between(0, shape[0] - 1);
      const View alone = random(dtype, {lengths[row]});
      function(ctx(), x.select(0, row).slice(0, 0, lengths[row]), alone, {});
      expect_same_bits(alone, whole.select(0, row).slice(0, 0, lengths[row]));
    }
  });
}

TEST_P(InvariantRows, SumsAndMeans) {
  for_each_case(715, [&] {
    const DType dtype = any_real_dtype();
    const auto function = draw().one_in(2) ? sum : mean;
    Dims shape = any_shape();
    Dims axes{-1};
    if (draw().one_in(2)) {
      shape = {any_size(20), any_size(70), any_size(70)};
      axes = draw().among<Dims>({{-1}, {-2}, {-2, -1}});
    }
    const ReduceOptions options{.axes = axes, .keepdims = draw().one_in(2)};
    expect_invariant({.inputs = {random(dtype, shape)},
                      .outputs = {random(dtype, reduced_shape(shape, options))},
                      .run = [&](const Arrays& in, const Arrays& out) {
                        function(ctx(), in[0], out[0], options);
                      }});
  });
}

TEST_P(InvariantRows, Activations) {
  for_each_case(716, [&] {
    const Dims shape = any_shape();
    const DType dtype = any_real_dtype();
    const Activation activation = any_activation();
    const bool is_gated = draw().one_in(3);
    const ActivateOptions options{draw().among({1.0, 1.0, 0.3}), draw().among({0.0, 0.0, 0.7})};
    check({random(dtype, shape, {}, 6), random(dtype, shape, {}, 6)},
          [&](const Arrays& in, const View& out) {
            if (is_gated) return gated_activate(ctx(), in[0], in[1], activation, out);
            copy(ctx(), in[1], out);
            activate(ctx(), in[0], activation, out, options);
          });
  });
}

TEST_P(InvariantRows, Arithmetic) {
  for_each_case(717, [&] {
    const Dims shape = any_shape();
    const DType dtype = any_real_dtype();
    const auto binary = draw().among({add, subtract, multiply, divide, maximum});
    const auto unary = draw().among({gemmet::exp, gemmet::log, gemmet::sqrt, rsqrt});
    const bool is_binary = draw().one_in(2);
    check({random(dtype, shape, {}, 6), random(dtype, {shape[0], draw().one_in(3) ? 1 : shape[1]})},
          [&](const Arrays& in, const View& out) {
            is_binary ? binary(ctx(), in[0], in[1], out) : unary(ctx(), in[0], out);
          });
  });
}

TEST_P(InvariantRows, BatchNorm) {
  for_each_case(718, [&] {
    const DType dtype = any_real_dtype();
    const Dims shape{any_size(40), any_size(20), any_size(100)};
    const auto per_channel = [&] { return random(dtype, {shape[1]}); };
    const BatchNormOptions options{.scale = per_channel(), .bias = per_channel(), .epsilon = 1.1};
    const View centres = per_channel();
    const View variances = per_channel();
    expect_invariant({.inputs = {random(dtype, shape)},
                      .outputs = {random(dtype, shape)},
                      .run =
                          [&](const Arrays& in, const Arrays& out) {
                            batch_norm(ctx(), in[0], centres, variances, out[0], options);
                          },
                      .takes_batches = false});
  });
}

TEST_P(InvariantRows, BatchNormWithAResidualAndAnActivation) {
  for_each_case(728, [&] {
    const DType dtype = any_real_dtype();
    const Dims shape{any_size(40), any_size(20), any_size(100)};
    const std::vector<Activation> activations = every_activation();
    BatchNormOptions options{.scale = random(dtype, {shape[1]}), .epsilon = 1.1};
    options.activation = activations[draw().between(0, std::ssize(activations) - 1)];
    const View statistics = random(dtype, {shape[1]});
    expect_invariant({.inputs = {random(dtype, shape), random(dtype, shape)},
                      .outputs = {random(dtype, shape)},
                      .run =
                          [&](const Arrays& in, const Arrays& out) {
                            options.residual = in[1];
                            batch_norm(ctx(), in[0], statistics, statistics, out[0], options);
                          },
                      .takes_batches = false});
  });
}

TEST_P(InvariantRows, Rope) {
  for_each_case(719, [&] {
    const DType dtype = any_real_dtype();
    const std::int64_t pairs = any_size(64);
    const Dims shape{any_size(200), any_size(8), (2 * pairs) + draw().among({0, 0, 8})};
    const DType angles = draw().one_in(2) ? detail::accumulator_of(dtype) : dtype;
    const View cos = random(angles, {50, pairs});
    const View sin = random(angles, {50, pairs});
    std::vector<std::int64_t> positions(shape[0]);
    for (std::int64_t& position : positions) position = draw().between(0, 49);
    const bool interleaved = draw().one_in(2);
    const auto heads_first = [](const View& tokens) {
      const Dims& sizes = tokens.shape();
      return tokens
          .broadcast_to({tokens.rank() == 4 ? sizes[0] : 1, sizes[-3], sizes[-2], sizes[-1]})
          .permute({0, 2, 1, 3});
    };
    expect_invariant({.inputs = {random(dtype, shape), indices(positions, {shape[0]})},
                      .outputs = {random(dtype, shape)},
                      .run = [&](const Arrays& in, const Arrays& out) {
                        rope(ctx(), heads_first(in[0]), cos, sin, heads_first(out[0]),
                             {.positions = in[1], .interleaved = interleaved});
                      }});
  });
}

}  // namespace
}  // namespace gemmet::test
