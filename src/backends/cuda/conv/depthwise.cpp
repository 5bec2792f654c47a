#include "backends/cuda/conv/depthwise.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::depthwise_channels;
using kernels::DepthwiseParams;
using kernels::Divisor;

DepthwiseParams params_of(const ConvProblem& problem) {
  kernels::ConvStrides channel_strides = narrow_strides(problem, 1);
  // w's first dimension is the one that follows the channels.
  channel_strides.w = narrow(problem.w.stride(0));
  const Operand& out = problem.out;
  const WindowAxis& rows = problem.window.at(2);
  const std::int64_t vectors = out.size(1) / depthwise_channels;
  const auto slices = divide_up<std::int64_t>(vectors, kernels::depthwise_most_lanes);
  // A multiple of 4 lanes keeps a block's share of a pixel in whole 32-byte sectors.
  const std::int64_t lanes =
      std::min(vectors, round_up<std::int64_t>(divide_up(vectors, slices), 4));
  return {.epilogue = kernel_epilogue(problem),
          .image_strides = narrow_strides(problem, 0),
          .channel_strides = channel_strides,
          .row_strides = narrow_strides(problem, 2),
          .column_strides = narrow_strides(problem, 3),
          .images = narrow(out.size(0)),
          .channels = narrow(out.size(1)),
          .height = narrow(problem.x.size(2)),
          .width = narrow(problem.x.size(3)),
          .window_rows = narrow(problem.w.size(2)),
          .row_stride = narrow(rows.stride),
          .row_dilation = narrow(rows.dilation),
          .top = narrow(rows.before),
          .left = narrow(problem.window.at(3).before),
          .out_width = narrow(out.size(3)),
          .out_height = Divisor{out.size(2)},
          .runs_per_row = Divisor{divide_up<std::int64_t>(out.size(3), kernels::depthwise_pixels)},
          .lanes = Divisor{lanes}};
}

}  // namespace

bool is_depthwise(const ConvProblem& problem) {
  return problem.groups > 1 && problem.w.size(1) == 1;
}

Offer depthwise_conv(const ConvProblem& problem, const Planner& planner) {
  if (!is_depthwise(problem) || problem.out.rank() != 4 || problem.out.size(1) != problem.groups) {
    return refusal("there is not one 2-D filter a channel");
  }
  if (problem.out.size(1) % depthwise_channels != 0 ||
      !images_have_channel_vectors(problem, depthwise_channels)) {
    return refusal("the channels are not last, in whole words");
  }
  constexpr std::int64_t most_channels = 1 << 20;
  const WindowAxis& columns = problem.window.at(3);
  const kernels::Launcher<kernels::DepthwiseParams> launcher =
      kernels::depthwise_launcher(problem.x.dtype, problem.w.size(3), columns.stride);
  if (launcher == nullptr || columns.dilation != 1 || problem.out.dtype != problem.x.dtype ||
      problem.w.size(2) * problem.w.size(3) > kernels::depthwise_most_taps ||
      problem.out.size(1) > most_channels || !conv_fits_32_bits(problem)) {
    return refusal("the kernel does not take this dtype, window or size");
  }
  return offer_kernel<ConvProblem>("depthwise", launcher, params_of(problem), bind_conv, planner);
}

}  // namespace gemmet::detail::cuda
