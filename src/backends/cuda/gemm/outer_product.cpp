#include "backends/cuda/gemm/outer_product.hpp"

#include "backends/cuda/gemm/bind.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cuda {
namespace {

using Params = kernels::OuterProductParams;

Params params_of(const MatmulProblem& problem) {
  const int inner = static_cast<int>(order_of(problem.out.shape, problem.out.strides)[1]);
  // a's one column and b's one row have a stride of 0.
  const auto strides = [&](int dim) {
    return Params::Strides{problem.a.stride(dim), problem.b.stride(dim),
                           addend_strides(problem, dim)};
  };
  return {.conjugates_a = problem.a.conjugate,
          .conjugates_b = problem.b.conjugate,
          .epilogue = kernel_epilogue(problem),
          .column_strides = strides(inner),
          .row_strides = strides(1 - inner),
          .columns = kernels::Divisor{problem.out.size(inner)},
          .rows = static_cast<int>(problem.out.size(1 - inner))};
}

}  // namespace

Offer outer_product(const MatmulProblem& problem, const Planner& planner) {
  if (problem.out.rank() != 2 || problem.a.size(1) != 1 || count_of(problem.out.shape) > 1 << 30) {
    return refusal("it is not one matrix of single terms");
  }
  return offer_kernel<MatmulProblem>(
      "outer_product", kernels::outer_product_launcher(problem.a.dtype, problem.out.dtype),
      params_of(problem), bind_gemm, planner);
}

}  // namespace gemmet::detail::cuda
