#include <gemmet/backward/conv.hpp>

#include "support/conv_gradient_case.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;
using testing::ElementsAre;

ConvCase with_channels_last(ConvCase call) {
  call.a = call.b = call.out = channels_last(call.a_shape.size());
  if (call.residual) call.residual->placement = call.out;
  return call;
}

/// NaN in every channel of one pixel.
std::function<void(const View&)> nan_at_some_pixel(Draw& draw) {
  return [place = draw.between(0, 1 << 20)](const View& image) {
    Dims pixel = image.shape();
    for (std::int64_t& at : pixel) at = place % at;
    for (pixel[1] = 0; pixel[1] < image.shape()[1]; pixel[1] += 2) {
      write(image, pixel, std::nan(""));
    }
  };
}

class ConvTranspose : public DeviceTest {
 protected:
  void in_both_layouts(DirectedConvCase call) {
    conform(ctx(), call);
    call.conv = with_channels_last(call.conv);
    conform(ctx(), call);
  }
};

TEST_P(ConvTranspose, KnownResults) {
  const Tensor x = tensor({1, 2}, {1, 1, 2});
  const Tensor w = tensor({1, 10, 100}, {1, 1, 3});
  const auto result = [&](const ConvTransposeOptions& options) {
    Tensor out = full(NAN, conv_transpose_shape(x.shape(), w.shape(), options));
    conv_transpose(ctx(), x, w, out, options);
    return values(out);
  };
  EXPECT_THAT(result({.stride = 2, .padding = 1, .output_padding = 1}),
              ElementsAre(10, 102, 20, 200));
  EXPECT_THAT(result({.stride = 2, .padding = 2, .dilation = 2}), ElementsAre(12, 0, 120));
  EXPECT_THAT(result({.stride = 2, .padding = Padding::same()}), ElementsAre(1, 10, 102, 20));
  EXPECT_THAT(result({.stride = 4, .padding = Padding::same(), .mode = ConvMode::convolution}),
              ElementsAre(100, 10, 1, 0, 200, 20, 2, 0));
}

TEST_P(ConvTranspose, WindowsThatTileOutAreAProduct) {
  for (const auto& [x, w, stride] : {std::tuple<Dims, Dims, int>{{2, 16, 5, 6}, {16, 8, 2, 2}, 2},
                                     {{3, 9, 1, 1}, {9, 4, 4, 3}, 1},
                                     {{2, 8, 2, 3, 3}, {8, 16, 1, 1, 1}, 1}}) {
    for (const std::optional<Term>& term : {std::optional<Term>{}, std::optional{Term{}}}) {
      const ConvCase conv{.dtype = DType::f16,
                          .a_shape = x,
                          .b_shape = w,
                          .bias = term,
                          .residual = term,
                          .options = {.stride = stride},
                          .is_exact = true};
      for (const ConvCase& laid : {conv, with_channels_last(conv)}) {
        EXPECT_THAT(conform(ctx(), DirectedConvCase{laid, true}), Contains("as_matmul"));
      }
    }
  }
}

TEST_P(ConvTranspose, PixelsThatNoTapReachesGetTheEpilogue) {
  for (const bool residual_is_out : {false, true}) {
    in_both_layouts({{.a_shape = {2, 3, 3, 4},
                      .b_shape = {3, 5, 2, 1},
                      .bias = Term{},
                      .residual_is_out = residual_is_out,
                      .options = {.stride = {4, 3}, .padding = {1, 0}, .dilation = 2}},
                     true,
                     {3, 2}});
  }
  in_both_layouts({{.a_shape = {2, 0, 3, 3}, .b_shape = {0, 5, 2, 2}, .bias = Term{}}, true});
}

TEST_P(ConvTranspose, RefusesBadGeometry) {
  const auto shape = [](const Dims& w, const ConvTransposeOptions& options) {
    return [=] { conv_transpose_shape({1, 4, 3, 3}, w, options); };
  };
  EXPECT_THAT(shape({2, 4, 3, 3}, {}), refuses("w"));
  EXPECT_THAT(shape({4, 4, 3, 3}, {.groups = 3}), refuses("groups"));
  EXPECT_THAT(shape({4, 4, 3, 3}, {.stride = 2, .output_padding = 2}), refuses("output_padding"));
  EXPECT_THAT(shape({4, 4, 3, 3}, {.padding = 3}), refuses("padding"));
  EXPECT_THAT(shape({4, 4, 3, 3}, {.stride = std::int64_t{1} << 58}), refuses("stride"));
}

TEST_P(ConvTranspose, RandomCases) {
  Draw draw{21};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    DirectedConvCase call = draw_transposed(draw, draw.conv());
    if (draw.one_in(8) && !call.conv.residual) call.conv.options.padding = Padding::same();
    if (done % 3 == 1) make_exact(call.conv);
    if (done % 3 == 2) {
      call.conv.edit = [edit = nan_at_some_pixel(draw)](const View& x, const View&) { edit(x); };
    }
    conform(ctx(), call);
  }
}

GEMMET_ON_CPU_AND_CUDA(ConvTranspose);

using ConvPreactivation = DeviceTest;

TEST_P(ConvPreactivation, OutIsRoundedOnce) {
  // Near -2, bf16 has steps of 1/64, over which this swish moves by many of its own.
  Floats fractions;
  for (int at = 0; at < 64; ++at) fractions.push_back(static_cast<float>(at) / 64);
  for (const std::int64_t channels : {1, 1024}) {
    Tensor x = full(0, {1, channels, 64}, DType::bf16);
    const Tensor first = tensor(fractions, {1, 1, 64});
    copy(ctx(), first, x.slice(1, 0, 1));
    const Tensor w = full(-0x1p-5F, {1, channels, 1}, DType::bf16);
    const Tensor bias = full(-2, {1}, DType::bf16);
    Tensor out = full(0, {1, 1, 64}, DType::bf16);
    Tensor kept = full(0, {1, 1, 64}, DType::bf16);
    conv(ctx(), x, w, out,
         {.bias = bias, .activation = Activation::swish(4), .preactivation = kept});
    const Floats results = values(out);
    for (std::size_t at = 0; at < results.size(); ++at) {
      const double z = -2 - (fractions[at] / 32.0);
      const double right = z / (1 + std::exp(-4 * z));
      EXPECT_NEAR(results[at], right, -right * 0x1.1p-8) << at;
    }
  }
}

TEST_P(ConvPreactivation, RandomCases) {
  Draw draw{22};
  for (unsigned done = 0; done < draw_count() / 5 && !HasFailure(); ++done) {
    const ConvCase conv = draw.conv();
    DirectedConvCase call = draw.one_in(3) ? draw_transposed(draw, conv) : DirectedConvCase{conv};
    call.preactivation = draw.placement(conv.a_shape.size(), conv.out, false);
    if (done % 3 == 1) make_exact(call.conv);
    conform(ctx(), call);
  }
}

GEMMET_ON_CPU_AND_CUDA(ConvPreactivation);

class ConvBackward : public DeviceTest {
 protected:
  void in_both_layouts(ConvGradientCase call) {
    conform(ctx(), call);
    call.forward.conv = with_channels_last(call.forward.conv);
    conform(ctx(), call);
  }

  void exactly(DType dtype, const Dims& x, const Dims& w, const ConvOptions& options) {
    in_both_layouts(
        {{{.dtype = dtype, .a_shape = x, .b_shape = w, .options = options, .is_exact = true}}});
  }
};

TEST_P(ConvBackward, KnownResults) {
  const Tensor x = tensor({1, 2, 3, 4, 5, 6}, {1, 1, 6});
  const Tensor w = tensor({1, 10, 100}, {1, 1, 3});
  Tensor dx = full(NAN, x.shape());
  Tensor dw = full(NAN, w.shape());
  const Tensor dout = tensor({1, 2, 3}, {1, 1, 3});
  conv_backward(ctx(), x, w, dout, {.dx = dx, .dw = dw}, {.stride = 2, .padding = 1});
  EXPECT_THAT(values(dx), ElementsAre(10, 102, 20, 203, 30, 300));
  EXPECT_THAT(values(dw), ElementsAre(16, 22, 28));
}

TEST_P(ConvBackward, LayersThatCrossManyTiles) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    exactly(dtype, {3, 130, 9, 11}, {72, 130, 3, 3}, {.padding = 1});
    exactly(dtype, {5, 24, 23, 21}, {40, 24, 3, 3}, {.stride = 2, .padding = 1});
    exactly(dtype, {2, 3, 45, 51}, {32, 3, 7, 7}, {.stride = 2, .padding = 3});
    exactly(dtype, {4, 32, 16, 16}, {48, 32, 1, 1}, {});
    exactly(dtype, {4, 32, 15, 16}, {16, 32, 1, 1}, {.stride = 2});
    exactly(dtype, {6, 8, 4, 5}, {12, 8, 4, 5}, {});
    exactly(dtype, {2, 3, 17, 24}, {16, 3, 8, 8}, {.stride = 8});
  }
}

TEST_P(ConvBackward, GroupsAndDepthwise) {
  for (const auto& [channels, filters, groups] :
       {std::array{1, 1, 75}, {1, 2, 5}, {2, 2, 9}, {4, 4, 19}, {8, 8, 3}, {20, 36, 2}}) {
    for (const int stride : {1, 2}) {
      exactly(stride == 1 ? DType::f32 : DType::f16, {3, channels * groups, 13, 15},
              {filters * groups, channels, 3, 3},
              {.stride = stride, .padding = Padding::same(), .groups = groups});
    }
  }
}

TEST_P(ConvBackward, EveryActivationKeptOrRecomputed) {
  for (const Activation activation : every_activation()) {
    ConvGradientCase call{{{.a_shape = {2, 4, 5, 5},
                            .b_shape = {6, 4, 3, 3},
                            .bias = Term{},
                            .residual = Term{},
                            .options = {.activation = activation, .padding = 1, .alpha = 1.5}}}};
    conform(ctx(), call);
    call.forward.conv.dtype = DType::f16;
    call.forward.preactivation = Placement{};
    conform(ctx(), call);
  }
}

TEST_P(ConvBackward, AnF32DoutKeepsItsRange) {
  const Tensor x = full(0x1p-10F, {1, 1, 4}, DType::f16);
  const Tensor w = full(0x1p-10F, {1, 1, 1}, DType::f16);
  Tensor dx = full(NAN, x.shape(), DType::f16);
  Tensor dw = full(NAN, w.shape(), DType::f16);
  const Tensor dout = full(0x1p20F, {1, 1, 4});
  conv_backward(ctx(), x, w, dout, {.dx = dx, .dw = dw});
  EXPECT_THAT(values(dx), testing::Each(1024));
  EXPECT_THAT(values(dw), ElementsAre(4096));
}

TEST_P(ConvBackward, EmptySumsAreZero) {
  for (const bool accumulate : {false, true}) {
    for (const Dims& x : {Dims{0, 3, 4, 4}, Dims{2, 0, 4, 4}, Dims{2, 3, 0, 4}}) {
      const ConvCase conv{.a_shape = x,
                          .b_shape = {5, x[1], 2, 2},
                          .bias = Term{},
                          .options = {.activation = Activation::relu(), .padding = 1}};
      conform(ctx(), ConvGradientCase{.forward = {conv}, .accumulate = accumulate});
    }
    // Every window lies in the padding, and so does all that a transposed one reaches.
    const ConvOptions options{.stride = 9, .padding = Padding::before_after({3}, {0})};
    const ConvCase conv{
        .dtype = DType::f64, .a_shape = {2, 3, 1}, .b_shape = {3, 3, 2}, .options = options};
    conform(ctx(), ConvGradientCase{.forward = {conv}, .accumulate = accumulate});
    conform(ctx(), ConvGradientCase{.forward = {conv, true, 4}, .accumulate = accumulate});
  }
}

TEST_P(ConvBackward, StaysUnderASmallWorkspaceLimit) {
  for (const std::size_t limit : {0, 4096, 65536}) {
    ctx().set_workspace_limit(limit);
    ctx().release_workspace();
    for (const DType dtype : {DType::f16, DType::f32}) {
      ConvGradientCase call{{{.dtype = dtype,
                              .a_shape = {11, 6, 9, 8},
                              .b_shape = {8, 3, 3, 3},
                              .bias = Term{},
                              .residual = Term{{8, 1, 4}},
                              .options = {.stride = {1, 2}, .padding = 1, .groups = 2},
                              .is_exact = true}}};
      call.accumulate = true;
      conform(ctx(), call);
      // The gradient of the preactivation then takes scratch, an image or more at a time.
      call.forward.conv.options.activation = Activation::relu();
      call.forward.preactivation = Placement{};
      if (limit > 0) conform(ctx(), call);
    }
    EXPECT_LE(ctx().workspace_size(), limit);
  }
}

TEST_P(ConvBackward, CutsAnImageThatOutgrowsTheWorkspace) {
  Draw draw{25};
  constexpr std::size_t limit = 8192;
  ctx().set_workspace_limit(limit);
  for (unsigned done = 0; done < draw_count() / 10 && !HasFailure(); ++done) {
    const ConvCase conv{
        .dtype = draw.among({DType::bf16, DType::f32}),
        .a_shape = {draw.between(1, 2), 2, draw.between(2500, 3000)},
        .b_shape = {2, 2, draw.between(1, 4)},
        .bias = Term{},
        .residual = Term{draw.one_in(2) ? Dims{2, 1} : Dims{}},
        .options = {.activation = Activation::relu(),
                    .stride = draw.between(1, 5),
                    .padding = Padding::before_after(draw.among({0, 1, 900}), draw.among({0, 900})),
                    .dilation = draw.between(1, 3)},
        .is_exact = true};
    ConvGradientCase call{draw.one_in(2) ? draw_transposed(draw, conv) : DirectedConvCase{conv}};
    call.forward.preactivation = Placement{};
    if (conv.dtype == DType::f32 && draw.one_in(2)) call.forward.preactivation = std::nullopt;
    call.accumulate = draw.one_in(2);
    conform(ctx(), call);
  }
  EXPECT_LE(ctx().workspace_size(), limit);
}

TEST_P(ConvBackward, RunsUnderBatchInvariance) {
  ctx().set_batch_invariant(true);
  const Tensor x = full(2, {2, 3, 4});
  const Tensor w = full(3, {3, 3, 1});
  Tensor dx = full(NAN, x.shape());
  Tensor dw = full(NAN, w.shape());
  conv_backward(ctx(), x, w, x, {.dx = dx, .dw = dw});
  EXPECT_THAT(values(dx), testing::Each(18));
  EXPECT_THAT(values(dw), testing::Each(32));
}

TEST_P(ConvBackward, AGraphRepeatsTheBitsOfItsCall) {
  const ConvOptions options{.stride = 2, .padding = 1};
  Array x{ctx(), DType::bf16, {6, 16, 30, 30}, {}, 1};
  Array w{ctx(), DType::bf16, {24, 16, 3, 3}, {}, 2};
  Array dout{ctx(), DType::bf16, {6, 24, 15, 15}, {}, 3};
  for (Array* input : {&x, &w, &dout}) input->reset();
  Tensor dx = full(NAN, x.initial().shape(), DType::bf16);
  Tensor dw = full(NAN, w.initial().shape());
  const auto call = [&] {
    conv_backward(ctx(), x.on_device(), w.on_device(), dout.on_device(), {.dx = dx, .dw = dw},
                  options);
  };
  call();
  const std::pair first{values(dx), values(dw)};
  const Graph graph{ctx(), call};
  for (Tensor* gradient : {&dx, &dw}) fill(ctx(), NAN, *gradient);
  graph.launch(ctx());
  EXPECT_TRUE(first == std::pair(values(dx), values(dw)));
}

TEST_P(ConvBackward, RefusesBeforeAnyGradientIsWritten) {
  const Tensor x = full(1, {2, 3, 5, 5});
  const Tensor w = full(1, {3, 3, 1, 1});
  const Tensor dout = full(1, x.shape());
  Tensor dx = full(7, x.shape());
  Tensor other = full(0, {3});
  const auto call = [&](const ConvGradients& gradients, const ConvOptions& options = {}) {
    return [&, gradients, options] { conv_backward(ctx(), x, w, dout, gradients, options); };
  };
  EXPECT_THAT(call({.dx = dx, .dw = other}), refuses("dw"));
  EXPECT_THAT(call({.dx = dx, .dbias = other}), refuses("dbias", "no bias"));
  EXPECT_THAT(call({.dx = dx, .dresidual = dx}, {.residual = x}), refuses("dresidual", "dx"));
  EXPECT_THAT(call({.dx = dx}, {.stride = 2}), refuses("dout"));
  EXPECT_THAT(call({.dx = dx}, {.activation = Activation::relu(), .beta = 1}),
              refuses("preactivation"));
  EXPECT_THAT(values(dx), testing::Each(7));
}

TEST_P(ConvBackward, RandomCases) {
  Draw draw{23};
  for (unsigned done = 0; done < draw_count() / 2 && !HasFailure(); ++done) {
    ConvGradientCase call = draw_gradients(draw, draw.conv());
    if (done % 2 == 1) make_exact(call.forward.conv);
    conform(ctx(), call);
  }
}

// With padding, a NaN in dout may reach all of its filter's gradient.
TEST_P(ConvBackward, RandomCasesKeepNanToItsDependants) {
  Draw draw{24};
  for (unsigned done = 0; done < draw_count() / 4 && !HasFailure(); ++done) {
    ConvCase conv{draw.conv()};
    conv.options.activation = {};
    conv.residual = std::nullopt;
    ConvGradientCase call{{conv}};
    if (done % 2 == 0) {
      call.forward.conv.edit = [edit = nan_at_some_pixel(draw)](const View& x, const View&) {
        edit(x);
      };
    } else {
      ConvCase& own = call.forward.conv;
      for (int dim = 2; dim < own.a_shape.size(); ++dim) {
        own.a_shape[dim] += (own.b_shape[dim] - 1) * own.options.dilation[dim - 2];
      }
      own.options.padding = 0;
      call.edit_dout = nan_at_some_pixel(draw);
    }
    conform(ctx(), call);
  }
}

GEMMET_ON_CPU_AND_CUDA(ConvBackward);

}  // namespace
}  // namespace gemmet::test
