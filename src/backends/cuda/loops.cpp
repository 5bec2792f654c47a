#include "backends/cuda/kernels/loops.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"
#include "core/strides.hpp"
#include "plan/loop_nest.hpp"

namespace gemmet::detail::cuda {
namespace {

kernels::Loops work_of(const Problem& problem) {
  const LoopNest nest = loop_nest(problem);
  kernels::Loops work;
  work.formula = kernel_formula(problem);
  work.outputs = count_of(nest.sizes);
  work.depth = nest.depth;
  work.a_depth_stride = nest.a_depth_stride;
  work.b_depth_stride = nest.b_depth_stride;
  for (int loop = nest.sizes.size() - 1; loop >= 0; --loop) {
    kernels::OutputLoop& own = work.loops[work.rank++];
    own.size = kernels::Divisor{nest.sizes[loop]};
    own.strides = for_each_slot([&](Slot slot) { return nest.strides[slot][loop]; });
    for (int axis = 0; axis < max_spatial_rank; ++axis) {
      if (nest.axes[static_cast<std::size_t>(axis)].loop == loop) own.axis = axis;
    }
  }
  std::ranges::transform(nest.axes, work.axes, [](const LoopNest::Axis& axis) {
    return kernels::WindowLoop{
        axis.taps,          axis.image_size, axis.window.stride, axis.window.dilation,
        axis.window.before, axis.a_stride,   axis.b_stride};
  });
  return work;
}

}  // namespace

Offer loops(const Problem& problem, const Planner& planner) {
  return offer_kernel("loops", kernels::loops_launcher(problem.a.dtype, problem.out.dtype),
                      work_of(problem), planner);
}

}  // namespace gemmet::detail::cuda
