#include "backends/cuda/gemm/gated_activate.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/gemm/fused_candidates.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

template <class T>
kernels::GatedOperands<T> for_kernel(const GatedActivateOperands<T>& operands) {
  return {operands.x, operands.gate, operands.bias, operands.gate_bias, operands.out};
}

/// The bytes from an operand's first element to its lowest, and to the end of its highest.
Reach byte_reach_of(const Operand& operand) {
  const auto [lowest, highest] = reach_of(operand.shape, operand.strides);
  return {lowest * bytes_of(operand.dtype), (highest + 1) * bytes_of(operand.dtype)};
}

}  // namespace

Offer gated_activate(const GatedActivateProblem& problem, const Planner& planner) {
  const auto strides_of = [](const GatedActivateProblem& own, int dim) {
    return for_kernel(own.strides_along(dim));
  };
  const int last = problem.out.rank() - 1;
  const std::int64_t count = per_vector(problem.out.dtype);
  const std::int64_t most_skew = rows_are_aligned(problem.out, last) ? 0 : count - 1;
  kernels::GatedActivateParams params;
  params.rows = nest_of(problem, strides_of, 0, last);
  params.columns = nest_dim(problem, strides_of, last);
  params.chunks_per_row = kernels::Divisor{divide_up(problem.out.size(last) + most_skew, count)};
  params.parameter = problem.activation.parameter();
  params.activation = problem.activation.kind();
  const auto binder = [reaches = to_array(map_operands(problem.named(), byte_reach_of))](
                          kernels::GatedActivateParams& run,
                          const GatedActivateArguments& arguments) {
    GatedActivateOperands<kernels::Span> spans;
    for (std::size_t i = 0; i < reaches.size(); ++i) {
      const auto first = reinterpret_cast<std::uintptr_t>(operand_at(arguments.data, i));
      operand_at(spans, i) = {first + static_cast<std::uintptr_t>(reaches[i].lowest),
                              first + static_cast<std::uintptr_t>(reaches[i].highest)};
    }
    run.spans = for_kernel(spans);
    run.data =
        for_kernel(map_operands(arguments.data, [](std::byte* data) -> void* { return data; }));
  };
  return offer<KernelPlan<GatedActivateProblem, kernels::GatedActivateParams>>(
      "elementwise", kernels::gated_activate_launcher(problem.x.dtype, problem.out.dtype), params,
      binder, CudaBackend::of(planner).kernel_target(), std::size_t{0});
}

}  // namespace gemmet::detail::cuda
