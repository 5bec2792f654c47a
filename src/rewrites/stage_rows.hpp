#pragma once

#include <algorithm>

#include "core/strides.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {

/// Runs a row norm, or its backward pass, on dense row-major copies of those of its
/// `column_operands` that are not `is_ready`. Rows that only repeat others are copied once.
template <class P, class IsReady>
Offer stage_rows(const P& problem, const Planner& planner, const IsReady& is_ready) {
  Recipe recipe{problem, planner};
  const Refs<P> given = recipe.operands();
  Refs<P> staged = given;
  const Dims& shape = problem.x.shape;
  const Dims order = row_major_order(shape.size());
  std::vector<std::size_t> outputs;
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    const Operand* const operand = &problem.operand(i);
    if (!*operand || std::ranges::count(problem.column_operands(), operand) == 0) continue;
    if (is_ready(operand)) continue;
    Ref& ref = operand_at(staged, i);
    if (P::declared_family.roles[i].is(Use::written)) {
      ref = recipe.scratch(ref.dtype, shape, order);
      outputs.push_back(i);
      continue;
    }
    Dims distinct = shape;
    for (int dim = 0; dim < shape.size() - problem.row_rank; ++dim) {
      if (ref.stride(dim) == 0) distinct[dim] = 1;
    }
    ref = recipe.stage(ref.with(distinct, ref.strides), distinct, order).repeated_to(shape);
  }
  recipe.part(problem, staged);
  for (const std::size_t i : outputs) recipe.copy(operand_at(staged, i), operand_at(given, i));
  return recipe.finish("stage");
}

}  // namespace gemmet::detail
