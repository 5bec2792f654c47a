#include "rewrites/sum_norm_gradients.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "rewrites/gradient_steps.hpp"

namespace gemmet::detail {
namespace {

using P = RowNormBackwardProblem;

/// With size 1 where it is summed.
Ref distinct(const Ref& gradient) {
  Dims shape = gradient.shape;
  for (int dim = 0; dim < gradient.rank(); ++dim) {
    if (gradient.stride(dim) == 0) shape[dim] = 1;
  }
  return gradient.with(shape, gradient.strides);
}

/// The shape that plain gradients of the parameters have.
Dims parameters_shape(const P& problem) {
  Dims shape = problem.x.shape;
  for (int dim = 0; dim < problem.outer_rank(); ++dim) {
    if (!problem.counts_groups(dim)) shape[dim] = 1;
  }
  return shape;
}

/// A gradient that is summed from scratch.
struct Summed {
  Ref Refs<P>::* gradient;
  /// Of the scratch.
  Dims shape;
  bool accumulate;
};

}  // namespace

Offer sum_norm_gradients(const P& problem, const Planner& planner) {
  if (problem.is_plain()) return refusal("no gradient needs another sum");
  Recipe recipe{problem, planner};
  const Refs<P> given = recipe.operands();
  const Dims& shape = problem.x.shape;
  P plain = problem;
  std::vector<Summed> summed;
  if (problem.sums_dresidual()) summed.push_back({&Refs<P>::dresidual, shape, false});
  if (!problem.has_plain_parameters()) {
    plain.accumulate = false;
    for (const auto gradient : {&Refs<P>::dscale, &Refs<P>::dbias}) {
      if (given.*gradient) {
        summed.push_back({gradient, parameters_shape(problem), problem.accumulate});
      }
    }
  }
  Refs<P> operands = given;
  for (const Summed& one : summed) {
    operands.*one.gradient =
        recipe.scratch(accumulator_of(problem.x.dtype), one.shape, row_major_order(shape.size()))
            .repeated_to(shape);
  }
  recipe.part(plain, operands);
  for (const Summed& one : summed) {
    add_addend_gradient(recipe, distinct(operands.*one.gradient), distinct(given.*one.gradient),
                        one.accumulate);
  }
  return recipe.finish("sum_gradients");
}

}  // namespace gemmet::detail
