#pragma once

// The steps that the backward passes of fused operations share.

#include "families/pointwise_gradient.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {

/// dz = dout * activation'(z). All three have one shape, and dz may be either of the others.
inline void add_activation_gradient(RecipeBase& recipe, Activation activation, const Ref& z,
                                    const Ref& dout, const Ref& dz) {
  PointwiseGradientProblem step;
  step.derivative = Derivative::activation;
  step.activation = activation;
  recipe.part(step, {.x = z, .dout = dout, .dx = dz}, constant(Scalars{}));
}

/// The gradient of an addend, if it is present. It has dout's rank, and size 1 where the addend was
/// broadcast.
inline void add_addend_gradient(RecipeBase& recipe, const Ref& dout, const Ref& gradient,
                                bool accumulate) {
  if (!gradient) return;
  PointwiseGradientProblem step;
  step.accumulate = accumulate;
  recipe.part(step, {.dout = dout, .dx = gradient}, constant(Scalars{}));
}

}  // namespace gemmet::detail
