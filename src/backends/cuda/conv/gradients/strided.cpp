#include "backends/cuda/conv/gradients/strided.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/gradients/own.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::StridedParams;

constexpr int most_reach = 3;

/// The most taps along an axis that reach one pixel.
std::int64_t reach_along(const ConvTransposeProblem& problem, int dim) {
  return divide_up(problem.w.size(dim), problem.window.at(dim).stride);
}

bool is_strided_depthwise(const ConvTransposeProblem& problem) {
  constexpr std::int64_t most_stride = 1 << 10;
  return problem.out.rank() == 4 && problem.groups > 1 && problem.x.size(1) == problem.groups &&
         problem.out.size(1) == problem.groups && problem.x.dtype == DType::f32 &&
         adds_only_a_bias(problem) && conv_fits_32_bits(forward_of(problem)) &&
         std::max(problem.window.at(2).stride, problem.window.at(3).stride) > 1 &&
         std::ranges::all_of(std::array{2, 3}, [&](int dim) {
           const WindowAxis& axis = problem.window.at(dim);
           return axis.dilation == 1 && axis.stride <= most_stride &&
                  problem.out.size(dim) < int32_limit / 2 &&
                  reach_along(problem, dim) <= most_reach;
         });
}

void bind_strided(StridedParams& params, const ConvTransposeArguments& arguments) {
  params.x = reinterpret_cast<const float*>(arguments.data.x);
  params.w = reinterpret_cast<const float*>(arguments.data.w);
  params.bias = reinterpret_cast<const float*>(arguments.data.bias);
  params.out = reinterpret_cast<float*>(arguments.data.out);
}

}  // namespace

Offer strided_depthwise(const ConvTransposeProblem& problem, const Planner& planner) {
  if (!is_strided_depthwise(problem)) {
    return refusal(
        "it is no strided 2-D depthwise f32 layer of a small filter, with at most a bias");
  }
  // Its operands and window, for their strides and sizes.
  ConvProblem conv;
  conv.named() = problem.named();
  conv.window = problem.window;
  const auto axis_of = [&](int dim) {
    const kernels::ConvAxis axis = conv_axis(conv, dim);
    return StridedParams::Axis{axis, Divisor{axis.stride}, Divisor{axis.outputs}};
  };
  const Operand& out = problem.out;
  const bool has_quads = problem.groups % kernels::strided_quad == 0 &&
                         has_channel_vectors(problem.x, kernels::strided_quad) &&
                         has_channel_vectors(out, kernels::strided_quad);
  StridedParams params{
      .image_strides = narrow_strides(conv, 0),
      .channel_strides = narrow_strides(conv, 1),
      .rows = axis_of(2),
      .columns = axis_of(3),
      .channels = Divisor{problem.groups / (has_quads ? kernels::strided_quad : 1)},
      .images = narrow(out.size(0)),
      .channels_are_inner = std::abs(out.stride(1)) == 1};
  params.channel_strides.w = params.image_strides.w;

  // A thread's set-up takes as long as a few images, so it has as many as still fill the device.
  const std::int64_t per_image = params.channels.value * out.size(2) * out.size(3);
  const std::int64_t wanted = std::int64_t{2048} * planner.backend().traits().multiprocessors;
  const std::int64_t most_images =
      std::clamp<std::int64_t>(per_image * params.images / wanted, 4, 64);
  const std::int64_t batches = divide_up<std::int64_t>(params.images, most_images);
  params.thread_images =
      narrow(round_up<std::int64_t>(divide_up<std::int64_t>(params.images, batches), 4));
  params.threads = narrow(per_image * divide_up(params.images, params.thread_images));
  const int reach = narrow(std::max(reach_along(problem, 2), reach_along(problem, 3)));
  return offer_kernel<ConvTransposeProblem>("strided_depthwise",
                                            kernels::strided_launcher(reach, has_quads), params,
                                            bind_strided, planner);
}

}  // namespace gemmet::detail::cuda
