#include "backends/cuda/conv/gradients/direct.hpp"

#include "backends/cuda/conv/gradients/merge_plan.hpp"
#include "backends/cuda/conv/gradients/own.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using Params = kernels::DirectFilterGradientParams;

Params geometry_of(const FilterGradientProblem& problem) {
  const Operand& x = problem.x;
  const Operand& dout = problem.dout;
  Params params;
  params.images = x.size(0);
  params.x_image_stride = x.stride(0);
  params.dout_image_stride = dout.stride(0);
  params.x_channel_stride = x.stride(1);
  params.dout_channel_stride = dout.stride(1);
  params.channels = problem.dw.size(1);
  params.filters = dout.size(1) / problem.groups;
  params.groups = Divisor{problem.groups};
  params.taps = Divisor{count_of(part_of(problem.dw.shape, 2, x.rank()))};
  params.pixels = divide_up<std::int64_t>(params.images, kernels::images_per_pixel) *
                  count_of(part_of(dout.shape, 2, x.rank()));
  for (int dim = 2; dim < x.rank(); ++dim) {
    const WindowAxis axis = problem.axis(dim);
    params.axes[x.rank() - 1 - dim] = {.outputs = Divisor{dout.size(dim)},
                                       .taps = Divisor{axis.taps},
                                       .size = x.size(dim),
                                       .stride = axis.stride,
                                       .dilation = axis.dilation,
                                       .before = axis.before,
                                       .x_stride = x.stride(dim),
                                       .dout_stride = dout.stride(dim)};
  }
  return params;
}

/// Enough for a few waves of blocks, while each thread has several pixels.
std::int64_t splits_for(const Params& params, const DeviceTraits& device) {
  const std::int64_t blocks =
      divide_up<std::int64_t>(params.items << params.lanes_log, kernels::block_threads);
  return std::min(std::int64_t{8} * device.multiprocessors / blocks,
                  params.pixels / (std::int64_t{2} << params.lanes_log));
}

void bind_direct(Params& params, const FilterGradientArguments& arguments) {
  params.x = arguments.data.x;
  params.dout = arguments.data.dout;
  bind_merge(params.merge, arguments);
}

}  // namespace

bool direct_filter_gradient_pays(const FilterGradientProblem& problem,
                                 const DeviceTraits& /*device*/) {
  return has_thin_groups(forward_of(problem));
}

Offer direct_filter_gradient(const FilterGradientProblem& problem, const Planner& planner) {
  Params params = geometry_of(problem);
  if (std::ranges::any_of(params.axes,
                          [](const Params::Axis& axis) { return axis.taps.value > int32_limit; })) {
    return refusal("it counts an axis's taps in 32 bits");
  }
  const bool is_wide = params.filters > 1;
  params.filter_tiles =
      Divisor{divide_up<std::int64_t>(params.filters, is_wide ? kernels::wide_item_filters : 1)};
  params.items =
      params.filter_tiles.value * problem.groups *
      divide_up<std::int64_t>(params.channels * params.taps.value, kernels::item_addends);
  params.lanes_are_inner = std::abs(problem.dout.stride(1)) != 1;
  const int most_lanes_log = params.lanes_are_inner || params.items < 32 ? 5 : 3;
  params.lanes_log = clamped_log2(params.pixels, 0, most_lanes_log);

  const DeviceTraits& device = planner.backend().traits();
  const std::size_t split_bytes = bytes_per_split(problem);
  const auto wanted = static_cast<std::size_t>(splits_for(params, device));
  const int splits =
      std::max(1, static_cast<int>(std::min(wanted, problem.workspace_limit / split_bytes)));
  params.split_pixels = divide_up<std::int64_t>(params.pixels, splits);
  params.merge = merge_params(problem, splits, device);
  return offer_kernel<FilterGradientProblem>(
      "direct", kernels::direct_filter_gradient_launcher(problem.x.dtype, is_wide), params,
      bind_direct, planner, splits > 1 ? static_cast<std::size_t>(splits) * split_bytes : 0);
}

}  // namespace gemmet::detail::cuda
