#include "rewrites/stage_triangular.hpp"

#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {
namespace {

bool is_blas_matrix(const Operand& matrix) {
  if (count_of(matrix.shape) == 0) return true;
  const auto order = matrix_order(matrix);
  return order && order->leading <= int32_limit && !matrix.conjugate;
}

}  // namespace

Offer stage_triangular(const TriangularProblem& problem, const Planner& planner) {
  const bool copies_a = !is_blas_matrix(problem.a);
  const bool copies_out = !is_blas_matrix(problem.out);
  if (!copies_a && !copies_out) return refusal("no operand needs a copy");
  Recipe recipe{problem, planner};
  const Refs<TriangularProblem> given = recipe.operands();
  const auto scratch_like = [&](const Ref& matrix) {
    return recipe.scratch(matrix.dtype, matrix.shape, column_major_order(2));
  };
  // The triangular operand is a for trsm, and out for syrk.
  const auto copy = [&](const Ref& source, const Ref& destination, bool is_triangular) {
    if (!is_triangular) return recipe.copy(source, destination);
    CopyTriangleProblem pattern;
    pattern.triangle = problem.triangle;
    recipe.part(pattern, {.a = source, .out = destination});
  };

  Refs<TriangularProblem> staged = given;
  if (copies_a) {
    staged.a = scratch_like(given.a);
    copy(given.a, staged.a, problem.is_trsm);
  }
  if (copies_out) {
    staged.out = scratch_like(given.out);
    const bool is_read = problem.is_trsm || problem.epilogue.beta != ScalarUse::none;
    if (is_read) copy(given.out, staged.out, !problem.is_trsm);
  }
  recipe.part(problem, staged);
  if (copies_out) copy(staged.out, given.out, !problem.is_trsm);
  return recipe.finish("stage");
}

}  // namespace gemmet::detail
