// Copies of a product's operands that only rocBLAS needs.

#include "backends/rocm/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"
#include "rewrites/stage_matmul.hpp"

namespace gemmet::detail::rocm {
namespace {

/// The product on dense copies, in their own dtypes, of the operands that `is_copied`.
Offer on_copies(const Problem& problem, const Planner& planner, const PerSlot<bool>& is_copied,
                const std::string& name) {
  if (is_copied == PerSlot<bool>{}) return refusal("no operand needs that copy");
  Recipe recipe{problem, planner};
  const Refs given = recipe.operands();
  Refs staged = given;
  for (const Slot slot : all_slots) {
    if (!is_copied[slot]) continue;
    const Ref& own = given[slot];
    staged[slot] = recipe.scratch(own.dtype, own.shape, row_major_order(own.rank()));
    if (slot != Slot::out || problem.formula.beta != ScalarUse::none) {
      recipe.copy(own, staged[slot]);
    }
  }
  recipe.part(problem, staged);
  if (is_copied.out) recipe.copy(staged.out, given.out);
  return or_tiled(recipe.finish(name), problem, planner);
}

}  // namespace

Offer stage_out(const Problem& problem, const Planner& planner) {
  return on_copies(problem, planner,
                   {.out = is_16_bit_float(problem.out.dtype) &&
                           cheapest_staging(problem, 1, planner.backend().traits()).contiguous.out},
                   "stage_out");
}

Offer compact(const Problem& problem, const Planner& planner) {
  PerSlot<bool> is_spread;
  for (const Slot slot : {Slot::a, Slot::b, Slot::residual, Slot::out}) {
    const Operand& matrix = problem[slot];
    const auto lines = matrix ? lines_of(matrix) : std::nullopt;
    is_spread[slot] = lines && lines->leading > int32_limit && matrix.size(-1) <= int32_limit;
  }
  return on_copies(problem, planner, is_spread, "compact");
}

}  // namespace gemmet::detail::rocm
