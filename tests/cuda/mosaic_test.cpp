// The mosaic kernels, and the other kernels for the gradients of thin groups. `conform` runs each
// case in the best few tilings.

#include <cmath>
#include <gemmet/backward/conv.hpp>

#include "backends/cuda/common/shared_memory.hpp"
#include "backends/cuda/conv/mosaic/tiling.hpp"
#include "families/conv_training.hpp"
#include "reference/conv_gradients.hpp"
#include "support/candidates.hpp"
#include "support/conv_gradient_case.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;

/// The first pixel, which most taps miss, and the last, which lies beside the next image.
void spoil_corners(const View& x, const View& /*w*/) {
  Dims index = x.shape();
  for (std::int64_t& at : index) --at;
  index[0] = 0;
  write(x, index, std::nan(""));
  write(x, {x.shape()[0] - 1, 0, 0, 0}, INFINITY);
}

/// `channels` and `filters` are those of one group.
ConvCase layer(const Dims& images, std::int64_t groups, std::int64_t channels, std::int64_t filters,
               std::int64_t taps, std::int64_t stride = 1) {
  return {.dtype = (taps + channels + stride) % 2 == 0 ? DType::f16 : DType::bf16,
          .a_shape = {images[0], groups * channels, images[1], images[2]},
          .b_shape = {groups * filters, channels, taps, taps},
          .a = channels_last(),
          .out = channels_last(),
          .options = {.stride = stride, .padding = taps / 2, .groups = groups},
          .edit = spoil_corners,
          .is_exact = true};
}

ConvCase planar(ConvCase call) {
  call.a = call.out = {};
  return call;
}

using detail::cuda::mosaic::layer_of;

auto layer_of(const detail::ConvBackwardProblem& problem) {
  auto dx = detail::with_geometry_of<detail::ConvTransposeProblem>(problem);
  dx.named() = {.x = problem.dout, .w = problem.w, .out = problem.dx};
  return detail::cuda::mosaic::backward_layer_of(dx);
}

class Mosaic : public CudaTest {
 protected:
  /// Whether the data gradient is the mosaic kernel's too.
  bool check(const ConvCase& call) {
    conform(ctx(), call);
    const GradientCandidates ran = conform(ctx(), ConvGradientCase{{call}});
    EXPECT_THAT(ran.dw, Contains("mosaic"));
    EXPECT_THAT(ran.dw, Contains("direct"));
    return ran.dx.contains("mosaic");
  }

  /// All the tilings of the problem that `run` submits.
  template <class P>
  void check_tilings(const std::vector<Output>& outputs, const std::function<void()>& run) {
    namespace cuda = detail::cuda;
    const detail::Call call = watched(ctx(), run);
    ASSERT_TRUE(call.problem->is<P>());
    const std::optional<cuda::mosaic::Layer> layer = layer_of(*call.problem->as<P>());
    ASSERT_TRUE(layer);
    std::vector<std::string> names;
    for (const cuda::mosaic::Tiling& tiling :
         cuda::mosaic::tilings_for(*layer, detail::ContextState::of(ctx()).backend().traits(),
                                   {cuda::kernels::opt_in_shared_bytes()})) {
      if (tiling.resident <= 2) names.push_back(tiling.name());
    }
    verify_variants(ctx(), call, "mosaic", names, outputs);
  }

  /// With a NaN in dout too.
  void check_every_tiling(const ConvCase& call, bool runs_both_at_once = false) {
    const ConvOptions& options = call.options;
    const Dims shape = conv_shape(call.a_shape, call.b_shape, options);
    Array x{ctx(), call.dtype, call.a_shape, call.a, 1};
    Array w{ctx(), call.dtype, call.b_shape, {}, 2};
    Array dout{ctx(), call.dtype, shape, call.out, 3};
    Array out{ctx(), call.dtype, shape, call.out, 4};
    Array dx{ctx(), call.dtype, call.a_shape, call.a, 5};
    Array dw{ctx(), DType::f32, call.b_shape, {}, 6};
    for (Array* const input : {&x, &w, &dout}) input->make_integers(2);
    spoil_corners(x.initial(), w.initial());
    write(dout.initial(), {1, shape[1] / 2, shape[2] / 2, shape[3] / 2}, std::nan(""));
    for (Array* const input : {&x, &w, &dout}) input->reset();

    const reference::ConvBackward gradients{
        x.initial(), w.initial(), dout.initial(), reference::as_transposed(options), false, false};
    const auto backward = [&](const ConvGradients& wanted) {
      return [&, wanted] {
        conv_backward(ctx(), x.on_device(), w.on_device(), dout.on_device(), wanted, options);
      };
    };
    const auto of_out = [&](const Dims& at) {
      return reference::conv(x.initial(), w.initial(), out.initial(), options, at);
    };
    const auto of_dx = [&](const Dims& at) { return gradients.dx(dx.initial(), at); };
    const auto of_dw = [&](const Dims& at) { return gradients.dw(dw.initial(), at); };
    check_tilings<detail::ConvProblem>({expecting(out, of_out, 2000)}, [&] {
      conv(ctx(), x.on_device(), w.on_device(), out.on_device(), options);
    });
    const std::vector both{expecting(dx, of_dx, 2000), expecting(dw, of_dw, 400)};
    check_tilings<detail::ConvTransposeProblem>({both[0]}, backward({.dx = dx.on_device()}));
    check_tilings<detail::FilterGradientProblem>({both[1]}, backward({.dw = dw.on_device()}));
    if (!runs_both_at_once) return;
    check_tilings<detail::ConvBackwardProblem>(both, backward({dx.on_device(), dw.on_device()}));
  }
};

TEST_F(Mosaic, DepthwiseFiltersOfEverySizeAndStride) {
  for (const int taps : {1, 2, 3, 4, 5, 7, 9, 15}) {
    for (const int stride : {1, 2, 3}) {
      const ConvCase call = layer({4, 9, 13}, 16, 1, 1, taps, stride);
      EXPECT_EQ(check(stride == taps % 3 ? planar(call) : call), taps <= 7);
    }
  }
}

TEST_F(Mosaic, GroupsAndMultipliers) {
  for (const auto& [groups, channels, filters] : {std::array{12, 1, 2},
                                                  {9, 1, 3},
                                                  {3, 1, 1},
                                                  {6, 4, 4},
                                                  {3, 8, 8},
                                                  {5, 12, 12},
                                                  {2, 16, 16},
                                                  {3, 24, 24},
                                                  {2, 32, 32},
                                                  {2, 8, 24},
                                                  {2, 64, 64}}) {
    for (const int stride : {1, 2}) {
      const ConvCase call = layer({2, 8, 7}, groups, channels, filters, 3, stride);
      EXPECT_EQ(check(groups % 3 == stride ? planar(call) : call), filters <= 32);
    }
  }
}

TEST_F(Mosaic, KernelsOnCudaCores) {
  for (const int taps : {1, 2, 3, 5, 6, 7, 9}) {
    for (const int stride : {1, 2}) {
      ConvCase call = layer({5, 19, 14}, taps == 2 ? 6 : 12, 1, 1, taps, stride);
      call.dtype = DType::f32;
      for (const ConvCase& placed : {call, planar(call)}) {
        const GradientCandidates ran = conform(ctx(), ConvGradientCase{{placed}});
        EXPECT_THAT(ran.dw, Contains("sliding"));
        EXPECT_EQ(ran.dx.contains("strided_depthwise"), stride == 2 && taps <= 6);
      }
    }
  }
}

TEST_F(Mosaic, FilterGradientsInF32AndTf32) {
  for (const Precision precision : {Precision::strict, Precision::tf32}) {
    for (ConvCase call : {layer({3, 9, 21}, 20, 1, 1, 5), layer({4, 8, 7}, 7, 4, 4, 3, 2),
                          layer({2, 40, 37}, 3, 8, 8, 3), layer({5, 7, 7}, 3, 24, 24, 3),
                          layer({2, 15, 35}, 2, 32, 16, 3, 2), layer({2, 6, 9}, 3, 6, 5, 1)}) {
      call.dtype = DType::f32;
      call.options.precision = precision;
      ConvCase mixed = call;
      mixed.out = {};
      for (const ConvCase& placed : {call, planar(call), mixed}) {
        EXPECT_THAT(conform(ctx(), ConvGradientCase{{placed}}).dw, Contains("mosaic"));
      }
    }
  }
}

TEST_F(Mosaic, DoutInAnotherOrderThanX) {
  for (const int stride : {1, 2}) {
    ConvCase call = layer({3, 9, 10}, 12, 1, 1, 3, stride);
    call.dtype = DType::f32;
    (stride == 1 ? call.out : call.a) = {};
    const GradientCandidates ran = conform(ctx(), ConvGradientCase{{call}});
    EXPECT_THAT(ran.dx, Contains("reorder"));
    EXPECT_THAT(ran.dw, Contains("reorder"));
  }
}

TEST_F(Mosaic, EveryTiling) {
  check_every_tiling(layer({6, 17, 20}, 48, 1, 1, 3), true);
  check_every_tiling(layer({2, 12, 18}, 6, 4, 4, 3), true);
  check_every_tiling(layer({2, 12, 18}, 4, 4, 2, 3), true);
  check_every_tiling(layer({4, 21, 30}, 40, 1, 1, 7));
  check_every_tiling(layer({3, 18, 33}, 32, 1, 1, 5, 2));
  check_every_tiling(layer({3, 11, 37}, 24, 1, 1, 5));
  check_every_tiling(planar(layer({4, 14, 14}, 20, 1, 1, 5)));
  check_every_tiling(layer({4, 14, 14}, 4, 16, 16, 3, 2));
  check_every_tiling(layer({2, 9, 19}, 3, 32, 32, 3));
}

// Only these have bands of more rows than the pipeline holds.
TEST_F(Mosaic, LongBands) {
  check(layer({8, 56, 56}, 96, 1, 1, 7));
  check(layer({16, 57, 55}, 24, 4, 4, 3, 2));
  check(layer({40, 33, 33}, 64, 1, 1, 5, 2));
  check(planar(layer({32, 28, 28}, 120, 1, 1, 3)));
}

TEST_F(Mosaic, ASmallWorkspaceLimitMeansFewerSplits) {
  const ConvGradientCase call{{layer({8, 20, 20}, 16, 1, 1, 3)}};
  ctx().set_workspace_limit(4096);
  EXPECT_THAT(conform(ctx(), call).dw, Contains("mosaic"));
  ctx().set_workspace_limit(0);
  EXPECT_THAT(conform(ctx(), call).dw, Contains("direct"));
}

TEST_F(Mosaic, RandomCases) {
  Draw draw{37};
  for (unsigned done = 0; done < draw_count() / 8 && !HasFailure(); ++done) {
    const std::int64_t groups = draw.among({2, 3, 8, 12, 21});
    const std::int64_t channels = draw.among({1, 1, 1, 2, 3, 4, 8, 16});
    const Dims taps{draw.between(1, 7), draw.between(1, channels > 8 ? 3 : 7)};
    const Dims dilation{draw.among({1, 1, 2, 3}), draw.among({1, 1, 2, 3})};
    const Dims size{draw.between(1, 16), draw.between(1, 24)};
    Dims before;
    Dims after;
    for (const int axis : {0, 1}) {
      const std::int64_t span = ((taps[axis] - 1) * dilation[axis]) + 1;
      before.push_back(draw.between(0, span));
      after.push_back(std::max(draw.between(0, span), span - size[axis] - before[axis]));
    }
    const Placement usual = draw.one_in(3) ? Placement{} : channels_last();
    const ConvCase call{.dtype = draw.among({DType::f16, DType::bf16, DType::f32}),
                        .a_shape = {draw.between(1, 6), groups * channels, size[0], size[1]},
                        .b_shape = {groups * draw.among({channels, channels, 2 * channels}),
                                    channels, taps[0], taps[1]},
                        .a = draw.placement(4, usual, true),
                        .b = draw.placement(4, {}, true),
                        .out = draw.placement(4, usual, false),
                        .bias = draw.one_in(3) ? std::optional{Term{}} : std::nullopt,
                        .options = {.stride = {draw.among({1, 1, 2, 3}), draw.among({1, 1, 2, 3})},
                                    .padding = Padding::before_after(before, after),
                                    .dilation = dilation,
                                    .groups = groups,
                                    .precision = draw.among({Precision::strict, Precision::tf32})},
                        .edit = draw.one_in(2) ? spoil_corners : nullptr,
                        .is_exact = draw.one_in(2)};
    conform(ctx(), call);
    conform(ctx(), draw_transposed(draw, call));
    conform(ctx(), ConvGradientCase{.forward = {call},
                                    .wide_parameters = draw.one_in(2),
                                    .accumulate = draw.one_in(2)});
  }
}

}  // namespace
}  // namespace gemmet::test
