#include "backends/cuda/pool/unit_stride.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/pool/candidates.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::Divisor;
using kernels::UnitStrideParams;

constexpr const char* has_no_planes = "it takes taps, and small dense NCHW planes at a stride of 1";

std::optional<UnitStrideParams> planes_of(const Operand& x, const Operand& out, const Operand& taps,
                                          const Window& window, const Planner& planner) {
  const auto is_packed = [](const Operand* one) {
    return *one && one->rank() == 4 && is_dense(one->shape, one->strides, row_major_order(4));
  };
  const auto slides = [&](int dim) {
    const WindowAxis& axis = window.at(dim);
    return axis.stride == 1 && axis.dilation == 1 && axis.before < axis.taps &&
           out.size(dim) - axis.before <= x.size(dim);
  };
  if (!std::ranges::all_of(std::array{&x, &out, &taps}, is_packed) || !slides(2) || !slides(3)) {
    return std::nullopt;
  }
  const std::int64_t pixels = std::max(x.size(2), out.size(2)) * std::max(x.size(3), out.size(3));
  const std::int64_t planes = x.size(0) * x.size(1);
  if (pixels > kernels::unit_stride_most_pixels || planes > 1 << 30) return std::nullopt;
  // A thread has a few pixels, unless the blocks would be too few.
  const std::int64_t lanes =
      std::int64_t{8} * kernels::unit_stride_lanes * planner.backend().traits().multiprocessors;
  const std::int64_t most =
      std::int64_t{kernels::block_threads} * (planes * pixels > 512 * lanes ? 3 : 1);
  const std::int64_t lane_planes = std::max<std::int64_t>(most / pixels, 1);
  const auto axis_of = [&](int dim) {
    return UnitStrideParams::Axis{Divisor{x.size(dim)}, Divisor{out.size(dim)},
                                  static_cast<int>(window.at(dim).taps),
                                  static_cast<int>(window.at(dim).before)};
  };
  return UnitStrideParams{.planes = static_cast<int>(planes),
                          .lane_planes = static_cast<int>(lane_planes),
                          .lane_pixels = static_cast<int>(lane_planes * pixels),
                          .rows = axis_of(2),
                          .columns = axis_of(3)};
}

}  // namespace

Offer unit_stride_pooling(const PoolProblem& problem, const Planner& planner) {
  const auto params = planes_of(problem.x, problem.out, problem.taps, problem.window, planner);
  if (!params || problem.indices) return refusal(has_no_planes);
  const auto bind = [](UnitStrideParams& bound, const PoolArguments& arguments) {
    bound.x = arguments.data.x;
    bound.out = arguments.data.out;
    bound.taps = arguments.data.taps;
  };
  return offer_kernel<PoolProblem>("unit_stride", kernels::unit_stride_launcher(problem.x.dtype),
                                   *params, bind, planner);
}

Offer unit_stride_gradient(const PoolBackwardProblem& problem, const Planner& planner) {
  const auto params = planes_of(problem.dx, problem.dout, problem.taps, problem.window, planner);
  if (!params) return refusal(has_no_planes);
  const auto bind = [](kernels::UnitStrideGradientParams& bound,
                       const ArgumentsFor<PoolBackwardProblem>& arguments) {
    bound.x = arguments.data.dx;
    bound.out = arguments.data.dout;
    bound.taps = arguments.data.taps;
  };
  return offer_kernel<PoolBackwardProblem>(
      "unit_stride", kernels::unit_stride_gradient_launcher(problem.dx.dtype),
      kernels::UnitStrideGradientParams{*params, {}}, bind, planner);
}

}  // namespace gemmet::detail::cuda
