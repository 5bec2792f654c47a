#pragma once

// What the unfusing of dense and of packed products shares.

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/fused_matmul.hpp"
#include "families/norm.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {

/// a's shape, without the rows that only repeat others.
inline Dims distinct_rows(const Operand& a) {
  Dims shape = a.shape;
  for (int dim = 0; dim + 1 < a.rank(); ++dim) {
    if (a.strides[dim] == 0) shape[dim] = 1;
  }
  return shape;
}

/// Returns the normalised a.
template <class P>
Ref add_norm(Recipe<P>& recipe, const P& problem) {
  const Refs<P> given = recipe.operands();
  const Dims shape = distinct_rows(given.a);
  RowNormProblem norm;
  norm.is_rms = problem.norm == NormKind::rms;
  Refs<RowNormProblem> operands;
  operands.x = given.a.with(shape, given.a.strides);
  operands.scale = given.norm_scale.repeated_to(shape);
  operands.bias = given.norm_bias.repeated_to(shape);
  operands.out = recipe.scratch(given.a.dtype, shape, row_major_order(shape.size()));
  recipe.part(norm, operands, [](const AnyValues& outer) {
    return AnyValues{NormValues{outer.as<FusedMatmulValues>().epsilon}};
  });
  return operands.out.repeated_to(given.a.shape);
}

/// The norm to scratch, and then the same problem with no norm.
template <class P>
Offer unfuse_norm(const P& problem, const Planner& planner) {
  Recipe<P> recipe{problem, planner};
  Refs<P> rest = recipe.operands();
  rest.a = add_norm(recipe, problem);
  rest.norm_scale = rest.norm_bias = {};
  P product = problem;
  product.norm = NormKind::none;
  recipe.part(product, rest, same_values);
  return recipe.finish("unfuse[norm]");
}

struct FusionScratch {
  Dims shape;
  /// How much of it fits half of the workspace, which leaves the rest to the parts.
  double share;
};

/// For the norm if there is one, and else for the gate.
template <class P>
FusionScratch fusion_scratch(const P& problem) {
  const bool has_norm = problem.norm != NormKind::none;
  const Dims shape = has_norm ? distinct_rows(problem.a) : problem.out.shape;
  const std::int64_t each =
      has_norm ? bytes_of(problem.a.dtype) : 2 * bytes_of(accumulator_of(problem.out.dtype));
  const double share = static_cast<double>(problem.workspace_limit) / 2 /
                       (static_cast<double>(count_of(shape)) * static_cast<double>(each));
  return {shape, share};
}

}  // namespace gemmet::detail
