// The routines of level 1 that write a vector.

#include "backends/rocm/blas/candidates.hpp"
#include "backends/rocm/common/passes.hpp"
#include "backends/rocm/common/read_scalars.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::rocm {
namespace {

Offer axpy_in_two_passes(const VectorUpdateProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const auto all = recipe.operands();
  const Ref scaled = scratch_like(recipe, all.y);
  recipe.copy(all.x, scaled);
  scale_pass(recipe, scaled, Weight::alpha);
  add_pass(recipe, scaled, all.y);
  return recipe.finish("passes");
}

}  // namespace

Offer update_vector(const VectorUpdateProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const auto all = recipe.operands();
  if (problem.routine == Routine::copy) {
    recipe.copy(all.x, all.y);
  } else if (problem.routine == Routine::scal) {
    scale_pass(recipe, all.y, Weight::alpha);
  } else if (problem.alpha != ScalarUse::any) {
    add_pass(recipe, all.x, all.y, Weight::alpha);
  } else {
    if (is_16_bit_float(all.y.dtype)) return refusal("two passes would round twice");
    // rocBLAS's axpy skips x under an alpha of 0, and so would lose its NaN.
    return axpy_in_two_passes(problem, planner);
  }
  return recipe.finish("rocblas");
}

Offer axpy_reading_alpha(const VectorUpdateProblem& problem, const Planner& planner) {
  if (problem.routine != Routine::axpy || !is_16_bit_float(problem.y.dtype) ||
      problem.alpha != ScalarUse::any) {
    return refusal(no_scalars_to_read);
  }
  VectorUpdateProblem on_host = problem;
  on_host.alpha = ScalarUse::host;
  Offer usual = planner.plan(on_host);
  if (!usual) return usual;
  Offer by_zero = axpy_in_two_passes(problem, planner);
  if (!by_zero) return by_zero;
  return offer<ReadScalars<VectorUpdateProblem>>(usual.plan, by_zero.plan);
}

Offer swap_vectors(const SwapProblem& problem, const Planner& planner) {
  if (!is_16_bit_float(problem.x.dtype) && problem.x.conjugate == problem.y.conjugate) {
    return offer_with_size_query(
        "rocblas", problem, planner,
        [problem](rocblas::Handle& handle, const SwapArguments& arguments) {
          rocblas::swap(handle, problem.y.size(0), native_vector(problem.x, arguments.data.x),
                        native_vector(problem.y, arguments.data.y));
        });
  }
  Recipe recipe{problem, planner};
  const auto all = recipe.operands();
  const Ref held = scratch_like(recipe, all.x);
  recipe.copy(all.x, held);
  recipe.copy(all.y, all.x);
  recipe.copy(held, all.y);
  return recipe.finish("copies");
}

}  // namespace gemmet::detail::rocm
