#pragma once

#include <algorithm>
#include <vector>

#include "core/strides.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {

/// Runs a problem on dense row-major copies of the `chosen` operands. A row is the last `row_rank`
/// dimensions, and rows that only repeat others are copied once.
template <class P>
Offer stage_operands(const P& problem, const Planner& planner,
                     const std::vector<const Operand*>& chosen, int row_rank) {
  if (chosen.empty()) return refusal("no operand needs a copy");
  Recipe recipe{problem, planner};
  const Refs<P> given = recipe.operands();
  Refs<P> staged = given;
  const Dims& shape = chosen.front()->shape;
  const Dims order = row_major_order(shape.size());
  std::vector<std::size_t> outputs;
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    if (std::ranges::count(chosen, &problem.operand(i)) == 0) continue;
    Ref& ref = operand_at(staged, i);
    if (P::declared_family.roles[i].is(Use::written)) {
      ref = recipe.scratch(ref.dtype, shape, order);
      outputs.push_back(i);
      continue;
    }
    Dims distinct = shape;
    for (int dim = 0; dim < shape.size() - row_rank; ++dim) {
      if (ref.stride(dim) == 0) distinct[dim] = 1;
    }
    ref = recipe.stage(ref.with(distinct, ref.strides), distinct, order).repeated_to(shape);
  }
  recipe.part(problem, staged);
  for (const std::size_t i : outputs) recipe.copy(operand_at(staged, i), operand_at(given, i));
  return recipe.finish("stage");
}

/// For a row norm, or its backward pass: those of its `column_operands` that are not `is_ready`.
template <class P, class IsReady>
Offer stage_rows(const P& problem, const Planner& planner, const IsReady& is_ready) {
  std::vector<const Operand*> chosen;
  for (const Operand* operand : problem.column_operands()) {
    if (*operand && !is_ready(operand)) chosen.push_back(operand);
  }
  return stage_operands(problem, planner, chosen, problem.row_rank);
}

/// For softmax, or its backward pass: those of `operands` whose rows are not contiguous.
template <class P>
Offer stage_last_dimension(const P& problem, const Planner& planner,
                           std::vector<const Operand*> operands) {
  std::erase_if(operands,
                [](const Operand* one) { return one->stride(-1) == 1 || one->size(-1) == 1; });
  return stage_operands(problem, planner, operands, 1);
}

}  // namespace gemmet::detail
