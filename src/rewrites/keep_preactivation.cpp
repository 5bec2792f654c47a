#include "rewrites/matmul_gradient.hpp"
#include "rewrites/product_steps.hpp"

namespace gemmet::detail {
namespace {

using KeepingRecipe = Recipe<KeepingMatmulProblem>;

void add_forward(KeepingRecipe& recipe, const KeepingMatmulProblem& problem, Activation activation,
                 const Ref& out) {
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  const Epilogue epilogue{problem.epilogue.alpha, problem.epilogue.beta, activation};
  if (problem.norm == NormKind::none) {
    return add_product(recipe, problem, epilogue,
                       {given.a, given.b, given.bias, given.residual, out});
  }
  FusedMatmulProblem fused;
  fused.epilogue = epilogue;
  fused.precision = problem.precision;
  fused.deterministic = problem.deterministic;
  fused.norm = problem.norm;
  recipe.part(fused, {given.a,
                      given.b,
                      given.bias,
                      given.residual,
                      out,
                      {},
                      {},
                      given.norm_scale,
                      given.norm_bias});
}

void add_preactivation(KeepingRecipe& recipe, const KeepingMatmulProblem& problem) {
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  if (problem.epilogue.beta != ScalarUse::none) recipe.copy(given.out, given.preactivation);
  add_forward(recipe, problem, {}, given.preactivation);
}

}  // namespace

Offer activate_afterwards(const KeepingMatmulProblem& problem, const Planner& planner) {
  KeepingRecipe recipe{problem, planner};
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  add_preactivation(recipe, problem);
  ActivateProblem pass;
  pass.epilogue.activation = problem.epilogue.activation;
  recipe.part(pass, {given.preactivation, given.out});
  return recipe.finish("unfuse");
}

Offer multiply_twice(const KeepingMatmulProblem& problem, const Planner& planner) {
  KeepingRecipe recipe{problem, planner};
  add_preactivation(recipe, problem);
  add_forward(recipe, problem, problem.epilogue.activation, recipe.operands().out);
  return recipe.finish("twice");
}

}  // namespace gemmet::detail
