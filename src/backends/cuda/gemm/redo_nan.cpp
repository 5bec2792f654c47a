#include "backends/cuda/gemm/redo_nan.hpp"

#include "backends/cuda/gemm/bind.hpp"
#include "backends/cuda/gemm/candidates.hpp"

namespace gemmet::detail::cuda {

Offer redo_nan(const MatmulProblem& problem, const Planner& planner) {
  using Params = kernels::RedoNanParams;
  const Operand& out = problem.out;
  const bool is_batched = out.rank() == 3;
  const auto strides = [&](const Operand& operand) {
    return Params::Strides{is_batched ? operand.stride(0) : 0, operand.stride(-2),
                           operand.stride(-1)};
  };
  const auto tiles_m = divide_up<std::int64_t>(out.size(-2), kernels::redo_tile);
  const auto tiles_n = divide_up<std::int64_t>(out.size(-1), kernels::redo_tile);
  Params params{.epilogue = kernel_epilogue(problem),
                .a_strides = strides(problem.a),
                .b_strides = strides(problem.b),
                .addend_strides = {strides(problem.bias), strides(problem.residual), strides(out)},
                .m = out.size(-2),
                .n = out.size(-1),
                .k = problem.a.size(-1),
                .a_k_stride = problem.a.stride(-1),
                .b_k_stride = problem.b.stride(-2),
                .tiles_m = kernels::Divisor{tiles_m},
                .tiles_n = kernels::Divisor{tiles_n},
                .tiles = tiles_m * tiles_n * (is_batched ? out.size(0) : 1)};
  params.a_strides.column = params.b_strides.row = 0;
  return offer_kernel<MatmulProblem>("redo_nan", kernels::redo_nan_launcher(out.dtype), params,
                                     bind_gemm, planner);
}

}  // namespace gemmet::detail::cuda
