#include "rewrites/stage_triangular.hpp"

#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {
namespace {

bool is_plain(const Operand& matrix) {
  if (count_of(matrix.shape) == 0) return true;
  const auto lines = lines_of(matrix);
  return lines && lines->leading <= int32_limit && !matrix.conjugate;
}

}  // namespace

Offer stage_triangular(const Problem& problem, const Planner& planner) {
  if (is_plain(problem.a) && is_plain(problem.out)) return refusal("no operand needs a copy");
  Recipe recipe{problem, planner};
  const Refs given = recipe.operands();
  const Slot triangular = problem.kind == Kind::syrk ? Slot::out : Slot::a;
  const auto copy = [&](Slot slot, const Ref& source, const Ref& destination) {
    Problem pattern;
    if (slot == triangular) {
      pattern.kind = Kind::copy_triangle;
      pattern.triangle = problem.triangle;
    }
    recipe.part(pattern, {.a = source, .out = destination});
  };

  Refs staged = given;
  for (const Slot slot : {Slot::a, Slot::out}) {
    if (is_plain(given[slot])) continue;
    staged[slot] = recipe.scratch(given[slot].dtype, given[slot].shape, column_major_order(2));
    const bool is_read =
        slot != triangular || slot == Slot::a || problem.formula.beta != ScalarUse::none;
    if (is_read) copy(slot, given[slot], staged[slot]);
  }
  recipe.part(problem, staged);
  if (!is_plain(given.out)) copy(Slot::out, staged.out, given.out);
  return recipe.finish("stage");
}

}  // namespace gemmet::detail
