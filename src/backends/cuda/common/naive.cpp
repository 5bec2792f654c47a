#include "backends/cuda/common/naive.hpp"

#include "backends/common/loop_nest.hpp"
#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/naive_transpose.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::NaiveParams;

NaiveParams loops_of(const LoopNest& nest) {
  NaiveParams params;
  params.outputs = count_of(nest.sizes);
  params.k = nest.depth;
  params.a_k_stride = nest.a_depth_stride;
  params.b_k_stride = nest.b_depth_stride;
  const MatmulOperands<Dims>& strides = nest.strides;
  for (int loop = nest.sizes.size() - 1; loop >= 0; --loop) {
    NaiveParams::OutputLoop& own = params.loops[params.rank++];
    own.size = kernels::Divisor{nest.sizes[loop]};
    own.strides = {strides.a[loop], strides.b[loop], strides.bias[loop], strides.residual[loop],
                   strides.out[loop]};
    for (int axis = 0; axis < max_spatial_rank; ++axis) {
      if (nest.axes[static_cast<std::size_t>(axis)].loop == loop) own.axis = axis;
    }
  }
  std::ranges::transform(nest.axes, params.axes, [](const LoopNest::Axis& axis) {
    return NaiveParams::WindowLoop{
        axis.taps,          axis.image_size, axis.window.stride, axis.window.dilation,
        axis.window.before, axis.a_stride,   axis.b_stride,      kernels::Divisor{axis.upsampling}};
  });
  return params;
}

template <class P>
Offer offer_naive(const P& problem, const Operand& a, const Operand& b,
                  Binder<P, NaiveParams> binder, const Planner& planner) {
  NaiveParams params = loops_of(loop_nest(problem));
  params.epilogue = kernel_epilogue(problem);
  params.conjugate_a = a.conjugate;
  params.conjugate_b = b.conjugate;
  return offer_kernel<P>("loops", kernels::naive_launcher(a.dtype, problem.out.dtype), params,
                         binder, planner);
}

void bind_matmul(NaiveParams& params, const MatmulArguments& arguments) {
  params.a = arguments.data.a;
  params.b = arguments.data.b;
  bind(params.epilogue, arguments);
}

template <class P>
void bind_conv(NaiveParams& params, const ArgumentsFor<P>& arguments) {
  params.a = arguments.data.x;
  params.b = arguments.data.w;
  bind(params.epilogue, arguments);
}

}  // namespace

Offer naive(const MatmulProblem& problem, const Planner& planner) {
  return offer_naive(problem, problem.a, problem.b, bind_matmul, planner);
}

Offer naive(const ConvProblem& problem, const Planner& planner) {
  return offer_naive(problem, problem.x, problem.w, bind_conv<ConvProblem>, planner);
}

Offer naive_transpose(const ConvTransposeProblem& problem, const Planner& planner) {
  return offer_naive(problem, problem.x, problem.w, bind_conv<ConvTransposeProblem>, planner);
}

}  // namespace gemmet::detail::cuda
