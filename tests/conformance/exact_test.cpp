// Random products and convolutions of small integers, compared with no tolerance: one addend lost
// from a long sum, or one early rounding, lies within any bound.

#include <cmath>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

/// Also puts, one time in three, a NaN or an infinity in the first input, whose reach is then
/// checked as every other output is.
template <class Options>
Case<Options> made_exact(Draw& draw, Case<Options> call) {
  call.is_exact = true;
  if (call.options.activation.kind() > ActivationKind::relu) {
    call.options.activation = draw.among({Activation::identity(), Activation::clipped_relu(2500)});
  }
  // Vendors differ on the parts of a complex infinity.
  if (!draw.one_in(3) || detail::count_of(call.a_shape) == 0 || detail::is_complex(call.dtype)) {
    return call;
  }
  Dims index;
  for (const std::int64_t size : call.a_shape) {
    index.push_back(draw.among({std::int64_t{0}, size - 1, draw.between(0, size - 1)}));
  }
  // A vendor may scale an input by alpha, or one part of a split sum.
  const bool takes_infinity = call.options.alpha.value() != 0.0 && draw.one_in(2);
  const double value = takes_infinity ? draw.among({-HUGE_VAL, HUGE_VAL}) : std::nan("");
  call.edit = [index, value](const View& a, const View& /*b*/) { write(a, index, value); };
  return call;
}

DType tensor_core_dtype(Draw& draw) {
  return draw.among({DType::f16, DType::f16, DType::bf16, DType::bf16, DType::f32});
}

/// Few outputs and a long k, which kernels split. k is mostly just past a multiple of a stage.
MatmulCase long_product(Draw& draw) {
  const auto side = [&] {
    return draw.among({draw.between(1, 9), 8 * draw.between(1, 8), 64 * draw.between(1, 4),
                       draw.between(10, 140)});
  };
  const auto [m, n] = std::array{side(), side()};
  const std::int64_t most = std::min<std::int64_t>(1'200'000 / (m + n), 150'000);
  const std::int64_t splits = draw.between(2, 16);
  const std::int64_t whole =
      64 * splits * draw.between(1, std::max<std::int64_t>(most / 64 / splits, 1));
  const std::int64_t k =
      draw.one_in(4) ? draw.between(500, most) : whole + draw.between(1, splits - 1);
  MatmulCase call{draw.one_in(8) ? floating_dtypes[draw.between(0, 5)] : tensor_core_dtype(draw),
                  {m, k},
                  {k, n}};
  // Gaps mostly bring each line to a whole number of vectors, which the fastest kernels need.
  const bool is_aligned = !draw.one_in(4);
  const auto matrix = [&](std::int64_t rows, std::int64_t columns) {
    Placement placement = draw.one_in(2) ? column_major() : Placement{};
    const std::int64_t line = placement.order.empty() ? columns : rows;
    if (is_aligned) placement.gap = detail::round_up<std::int64_t>(line, 8) - line;
    return placement;
  };
  call.a = matrix(m, k);
  call.b = matrix(k, n);
  call.out = matrix(m, n);
  if (draw.one_in(2)) draw.epilogue(call, {m, n});
  if (call.dtype == DType::f32 && draw.one_in(2)) call.options.precision = Precision::tf32;
  return call;
}

/// In the layouts that go to a vendor as they are, with terms that it may fuse.
MatmulCase product_with_terms(Draw& draw) {
  const std::int64_t multiple = draw.among({1, 2, 4, 8, 8, 8});
  const auto size = [&] { return multiple * draw.between(1, 160 / multiple); };
  const auto [m, n, k] = std::array{size(), size(), size()};
  const auto order = [&] { return draw.one_in(2) ? column_major() : Placement{}; };
  MatmulCase call{draw.among({DType::f16, DType::bf16}), {m, k}, {k, n}, order(), order(), order()};
  if (draw.one_in(2)) call.bias = Term{call.out.order.empty() ? Dims{n} : Dims{m, 1}};
  const std::int64_t matrix_term = draw.between(0, 3);
  if (matrix_term == 1) call.options.beta = draw.among({1.0, 1.0, -0.5});
  if (matrix_term == 2) call.residual = Term{{}, call.out};
  call.residual_is_out = matrix_term == 3;
  call.options.alpha = draw.among({1.0, 1.0, -1.0, 0.75});
  if (draw.one_in(3)) call.options.activation = Activation::relu();
  return call;
}

/// Dense images with the channels, groups and strides that choose among vendors' kernels.
ConvCase layer(Draw& draw) {
  const std::int64_t groups = draw.among({1, 1, 1, 2, 5, 8, 16});
  const auto channels = [&] {
    if (groups == 1) {
      return draw.among({draw.between(1, 16), 2 * draw.between(8, 52), std::int64_t{64}});
    }
    return groups > 5 ? draw.among<std::int64_t>({1, 1, 2, 4, 4, 8, 16})
                      : draw.among<std::int64_t>({3, 4, 12, 24, 32, 40, 56, 64, 72});
  };
  const std::int64_t inputs = channels();
  const std::int64_t outputs = draw.one_in(3) ? channels() : inputs;
  ConvCase call{.dtype = tensor_core_dtype(draw),
                .a_shape = {draw.between(1, 3), groups * inputs},
                .b_shape = {groups * outputs, inputs},
                .options = {.stride = {}, .dilation = {}, .groups = groups}};
  const bool is_pointwise = draw.one_in(4);
  if (is_pointwise && groups == 1 && draw.one_in(2)) {
    call.a_shape[1] = call.b_shape[1] = draw.between(200, 1100);
  }
  Dims padding;
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t window = is_pointwise ? 1 : draw.among({1, 2, 3, 3, 3, inputs == 1 ? 9 : 5});
    // A stride beyond the window skips pixels.
    const std::int64_t stride = draw.among<std::int64_t>({1, 1, 1, 2, window + draw.between(1, 3)});
    padding.push_back(draw.one_in(2) ? window / 2 : 0);
    call.a_shape.push_back(window + draw.between(0, stride > 2 ? 30 : 13));
    call.b_shape.push_back(window);
    call.options.stride.push_back(stride);
    call.options.dilation.push_back(1);
  }
  call.options.padding = Padding::before_after(padding, padding);
  call.a = call.b = call.out = draw.one_in(3) ? Placement{} : channels_last();
  if (draw.one_in(2)) call.bias = Term{};
  if (draw.one_in(4)) call.residual = Term{{}, call.out};
  if (draw.one_in(3)) call.options.activation = Activation::relu();
  if (call.dtype == DType::f32 && draw.one_in(2)) call.options.precision = Precision::tf32;
  return call;
}

class Exact : public DeviceTest {
 protected:
  template <class Make>
  void conform_drawn(unsigned seed, unsigned count, const Make& make) {
    Draw draw{seed};
    for (unsigned done = 0; done < count && !HasFailure(); ++done) {
      conform(ctx(), made_exact(draw, make(draw)));
    }
  }
};

TEST_P(Exact, ProductsOfAnyLayout) { conform_drawn(41, draw_count(), std::mem_fn(&Draw::matmul)); }

TEST_P(Exact, ProductsWithTerms) { conform_drawn(42, draw_count() / 4, product_with_terms); }

TEST_P(Exact, LongProducts) {
  // The stand-in for rocBLAS takes seconds over each.
  conform_drawn(43, draw_count() / (GetParam() == Device::rocm() ? 100 : 8), long_product);
}

TEST_P(Exact, LongVectorProducts) {
  conform_drawn(46, draw_count() / 40, [](Draw& draw) {
    const std::int64_t k = draw.between(16385, 24000);
    const std::int64_t outputs = draw.between(1, 40);
    const auto [m, n] = draw.one_in(2) ? std::array<std::int64_t, 2>{1, outputs}
                                       : std::array<std::int64_t, 2>{outputs, 1};
    const auto order = [&] { return draw.one_in(2) ? column_major() : Placement{}; };
    MatmulCase call{floating_dtypes[draw.between(0, 5)], {m, k}, {k, n}, order(), order(), order()};
    draw.epilogue(call, {m, n});
    return call;
  });
}

TEST_P(Exact, ConvolutionsOfAnyLayout) {
  GEMMET_SKIP_ON_AMD("conv");
  conform_drawn(44, draw_count() / 2, std::mem_fn(&Draw::conv));
}

TEST_P(Exact, Layers) {
  GEMMET_SKIP_ON_AMD("conv");
  conform_drawn(45, draw_count() / 4, layer);
}

GEMMET_ON_EVERY_DEVICE(Exact);

}  // namespace
}  // namespace gemmet::test
