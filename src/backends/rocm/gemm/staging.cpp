// Copies of a GEMM's operands that only rocBLAS needs.

#include "backends/rocm/gemm/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"
#include "rewrites/stage_matmul.hpp"

namespace gemmet::detail::rocm {
namespace {

/// The GEMM on dense copies, in their own dtypes, of the operands that `is_copied`.
Offer on_copies(const MatmulProblem& problem, const Planner& planner,
                const MatmulOperands<bool>& is_copied, const std::string& name) {
  if (std::ranges::count(to_array(is_copied), true) == 0) {
    return refusal("no operand needs that copy");
  }
  Recipe recipe{problem, planner};
  const auto given = recipe.operands();
  auto staged = given;
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    if (!operand_at(is_copied, i)) continue;
    const Ref& own = operand_at(given, i);
    Ref& copy = operand_at(staged, i);
    copy = recipe.scratch(own.dtype, own.shape, row_major_order(own.rank()));
    if (&own != &given.out || problem.epilogue.beta != ScalarUse::none) {
      recipe.copy(own, copy);
    }
  }
  recipe.part(problem, staged);
  if (is_copied.out) recipe.copy(staged.out, given.out);
  return or_tiled(recipe.finish(name), problem, planner);
}

}  // namespace

Offer stage_out(const MatmulProblem& problem, const Planner& planner) {
  return on_copies(problem, planner,
                   {.out = is_16_bit_float(problem.out.dtype) &&
                           cheapest_staging(problem, 1, planner.backend().traits()).contiguous.out},
                   "stage_out");
}

Offer compact(const MatmulProblem& problem, const Planner& planner) {
  const auto is_spread = [](const Operand& matrix) {
    const auto order = matrix ? matrix_order(matrix) : std::nullopt;
    return order && order->leading > int32_limit && matrix.size(-1) <= int32_limit;
  };
  return on_copies(problem, planner,
                   {.a = is_spread(problem.a),
                    .b = is_spread(problem.b),
                    .residual = is_spread(problem.residual),
                    .out = is_spread(problem.out)},
                   "compact");
}

}  // namespace gemmet::detail::rocm
