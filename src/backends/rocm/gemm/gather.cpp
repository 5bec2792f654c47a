#include "backends/rocm/common/passes.hpp"
#include "backends/rocm/gemm/candidates.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail::rocm {

Offer gather_addends(const MatmulProblem& problem, const Planner& planner) {
  const auto order = matrix_order(problem.out);
  if (!order || problem.out.conjugate || problem.epilogue.needs_own_scalars()) {
    return refusal("rocBLAS does not take this out or these scalars");
  }
  if (rocblas_fuses(problem)) return refusal("there is nothing to gather");
  Recipe recipe{problem, planner};
  const auto all = recipe.operands();
  const int rank = all.out.rank();
  const Ref total =
      recipe.scratch(all.out.dtype, all.out.shape,
                     order->contiguous == -1 ? row_major_order(rank) : column_major_order(rank));
  sum_passes(recipe, {.bias = all.bias, .residual = all.residual, .out = total}, false);
  // rocBLAS takes one addend: out under a beta, or else the total.
  const bool has_beta = problem.epilogue.beta != ScalarUse::none;
  recipe.part(problem,
              {.a = all.a, .b = all.b, .residual = has_beta ? Ref{} : total, .out = all.out});
  if (has_beta) add_pass(recipe, total, all.out);
  return or_tiled(recipe.finish("gather"), problem, planner);
}

}  // namespace gemmet::detail::rocm
