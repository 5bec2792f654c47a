#include "backends/cuda/kernels/depthwise_conv.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/conv_geometry.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::depthwise_channels;
using kernels::DepthwiseConv;
using kernels::Divisor;

DepthwiseConv work_of(const Problem& problem) {
  const auto strides = [&](int dim) {
    return for_each_slot([&](Slot slot) {
      // A filter's channel is its first dimension.
      return problem[slot] ? narrow(problem[slot].stride(slot == Slot::b && dim == 1 ? 0 : dim))
                           : 0;
    });
  };
  const Operand& out = problem.out;
  const WindowAxis& rows = problem.window.at(2);
  const std::int64_t words = out.size(1) / depthwise_channels;
  const auto slices = divide_up<std::int64_t>(words, kernels::depthwise_most_lanes);
  // A multiple of 4 lanes keeps a block's share of a pixel in whole sectors.
  const std::int64_t lanes = std::min(words, round_up<std::int64_t>(divide_up(words, slices), 4));
  return {.formula = kernel_formula(problem),
          .image_strides = strides(0),
          .channel_strides = strides(1),
          .row_strides = strides(2),
          .column_strides = strides(3),
          .images = narrow(out.size(0)),
          .channels = narrow(out.size(1)),
          .height = narrow(problem.a.size(2)),
          .width = narrow(problem.a.size(3)),
          .window_rows = narrow(problem.b.size(2)),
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

bool is_depthwise(const Problem& problem) {
  return problem.window.groups > 1 && problem.b.size(1) == 1;
}

Offer depthwise_conv(const Problem& problem, const Planner& planner) {
  if (!is_depthwise(problem) || problem.out.rank() != 4 ||
      problem.out.size(1) != problem.window.groups) {
    return refusal("there is not one 2-D filter a channel");
  }
  if (problem.out.size(1) % depthwise_channels != 0 ||
      !std::ranges::all_of(
          std::array{Slot::a, Slot::bias, Slot::residual, Slot::out},
          [&](Slot slot) { return has_channel_runs(problem[slot], depthwise_channels); })) {
    return refusal("the channels are not last, in whole words");
  }
  constexpr std::int64_t most_channels = 1 << 20;
  const WindowAxis& columns = problem.window.at(3);
  const kernels::Launcher<kernels::DepthwiseConv> launcher =
      kernels::depthwise_launcher(problem.a.dtype, problem.b.size(3), columns.stride);
  if (launcher == nullptr || columns.dilation != 1 || problem.out.dtype != problem.a.dtype ||
      problem.b.size(2) * problem.b.size(3) > kernels::depthwise_most_taps ||
      problem.out.size(1) > most_channels || !conv_fits_32_bits(problem)) {
    return refusal("the kernel does not take this dtype, window or size");
  }
  return offer_kernel("depthwise", launcher, work_of(problem), planner);
}

}  // namespace gemmet::detail::cuda
