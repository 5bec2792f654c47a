#pragma once

// Copies that bring a convolution's inputs to the form that the microkernels read.

#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail::cpu {

/// An input as f32 in `order`, in scratch that a constant input's preparation may fill.
inline Ref staged_as_f32(RecipeBase& recipe, const Ref& input, const Dims& order) {
  const Ref staged = recipe.scratch(DType::f32, input.shape, order, input.place.operand);
  recipe.copy(input, staged);
  return staged;
}

/// A recipe that runs the plan `make(problem)`, for an f32 x with contiguous rows and dense f32
/// filters. Other inputs are copied first.
template <class Make>
Offer offer_planar(const ConvProblem& problem, const Planner& planner, const Make& make) {
  Recipe recipe{problem, planner};
  Refs<ConvProblem> operands = recipe.operands();
  const Dims order = row_major_order(problem.x.rank());
  if (problem.x.dtype != DType::f32 || (problem.x.stride(-1) != 1 && problem.x.size(-1) > 1)) {
    operands.x = staged_as_f32(recipe, operands.x, order);
  }
  if (problem.w.dtype != DType::f32 || !is_dense(problem.w.shape, problem.w.strides, order)) {
    operands.w = staged_as_f32(recipe, operands.w, order);
  }
  ConvProblem staged = problem;
  staged.x = operands.x;
  const PlanPtr plan = make(staged);
  recipe.step<ConvProblem>(plan, operands, scalars_for(problem.epilogue));
  return or_tiled(recipe.finish(plan->name()), problem, planner);
}

}  // namespace gemmet::detail::cpu
