#include "backends/rocm/common/passes.hpp"
#include "backends/rocm/elementwise/candidates.hpp"

namespace gemmet::detail::rocm {

Offer epilogue_by_passes(const EpilogueProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const auto all = recipe.operands();
  const bool has_alpha = problem.epilogue.alpha != ScalarUse::none;
  const bool has_beta = problem.epilogue.beta != ScalarUse::none;
  // out cannot hold the running sum if it is read later, as a residual may be, or if reading a
  // scalar back could be refused midway.
  if (!has_beta && !all.residual && !(all.x && problem.epilogue.needs_own_scalars())) {
    sum_passes(recipe, all, has_alpha);
    return recipe.finish("passes");
  }
  const Ref total = scratch_like(recipe, all.out);
  sum_passes(recipe, {all.x, all.bias, all.residual, total}, has_alpha);
  if (has_beta) add_pass(recipe, all.out, total, Weight::beta);
  recipe.copy(total, all.out);
  return recipe.finish("passes");
}

}  // namespace gemmet::detail::rocm
