#include "backends/cuda/kernels/redo_nan.hpp"

#include "backends/cuda/candidates.hpp"
#include "backends/cuda/kernel_plan.hpp"

namespace gemmet::detail::cuda {

Offer redo_nan(const Problem& problem, const Planner& planner) {
  const Operand& out = problem.out;
  const bool is_batched = out.rank() == 3;
  const auto down = divide_up<std::int64_t>(out.size(-2), kernels::redo_tile);
  const auto across = divide_up<std::int64_t>(out.size(-1), kernels::redo_tile);
  kernels::RedoNan work{
      .formula = kernel_formula(problem),
      .batch_strides = is_batched ? kernel_strides(strides_along(problem, 0)) : kernels::Offsets{},
      .row_strides = kernel_strides(strides_along(problem, -2)),
      .column_strides = kernel_strides(strides_along(problem, -1)),
      .rows = out.size(-2),
      .columns = out.size(-1),
      .k = problem.a.size(-1),
      .a_k_stride = problem.a.stride(-1),
      .b_k_stride = problem.b.stride(-2),
      .tiles_down = kernels::Divisor{down},
      .tiles_across = kernels::Divisor{across},
      .tiles = down * across * (is_batched ? out.size(0) : 1)};
  work.column_strides.a = work.row_strides.b = 0;
  return offer_kernel("redo_nan", kernels::redo_nan_launcher(out.dtype), work, planner);
}

}  // namespace gemmet::detail::cuda
