#include "core/strides.hpp"
#include "rewrites/matmul_gradient.hpp"
#include "rewrites/preactivation.hpp"
#include "rewrites/product_steps.hpp"

namespace gemmet::detail {
namespace {

using KeepingRecipe = Recipe<KeepingMatmulProblem>;

/// The product with its norm, and with the addends and the output of `terms`. Its `beta` scales
/// that output, and it has the caller's alpha.
void add_forward(KeepingRecipe& recipe, const KeepingMatmulProblem& problem, ScalarUse beta,
                 Activation activation, const Refs<EpilogueProblem>& terms) {
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  const Epilogue epilogue{problem.epilogue.alpha, beta, activation};
  const auto values = [beta](const AnyValues& outer) {
    FusedMatmulValues own = outer.as<FusedMatmulValues>();
    if (beta == ScalarUse::none) own.beta = {};
    return AnyValues{own};
  };
  if (problem.norm == NormKind::none) {
    return add_product(recipe, problem, epilogue,
                       {given.a, given.b, terms.bias, terms.residual, terms.out},
                       [values](const AnyValues& outer) { return product_scalars(values(outer)); });
  }
  FusedMatmulProblem fused;
  fused.epilogue = epilogue;
  fused.precision = problem.precision;
  fused.deterministic = problem.deterministic;
  fused.norm = problem.norm;
  recipe.part(fused,
              {.a = given.a,
               .b = given.b,
               .bias = terms.bias,
               .residual = terms.residual,
               .out = terms.out,
               .norm_scale = given.norm_scale,
               .norm_bias = given.norm_bias},
              values);
}

/// The preactivation starts as out if beta is to scale that.
void carry_out(KeepingRecipe& recipe, const KeepingMatmulProblem& problem) {
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  if (problem.epilogue.beta != ScalarUse::none) recipe.copy(given.out, given.preactivation);
}

void add_preactivation(KeepingRecipe& recipe, const KeepingMatmulProblem& problem) {
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  carry_out(recipe, problem);
  add_forward(recipe, problem, problem.epilogue.beta, {},
              {.bias = given.bias, .residual = given.residual, .out = given.preactivation});
}

}  // namespace

Offer activate_afterwards(const KeepingMatmulProblem& problem, const Planner& planner) {
  if (would_round_twice(problem.out.dtype, problem.epilogue)) {
    return refusal("out would be rounded twice");
  }
  KeepingRecipe recipe{problem, planner};
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  add_preactivation(recipe, problem);
  ActivateProblem pass;
  pass.epilogue.activation = problem.epilogue.activation;
  recipe.part(pass, {given.preactivation, given.out});
  return recipe.finish("activate");
}

Offer keep_accumulators(const KeepingMatmulProblem& problem, const Planner& planner) {
  KeepingRecipe recipe{problem, planner};
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  const int rank = given.out.rank();
  const Ref sums =
      recipe.scratch(accumulator_of(given.out.dtype), given.out.shape,
                     given.out.stride(-2) == 1 ? column_major_order(rank) : row_major_order(rank));
  add_forward(recipe, problem, ScalarUse::none, {}, {.out = sums});
  carry_out(recipe, problem);
  const auto add_pass = [&](Activation activation, const Ref& out) {
    EpilogueProblem pass;
    pass.epilogue = {ScalarUse::none, problem.epilogue.beta, activation};
    recipe.part(pass, {sums, given.bias, given.residual, out}, [](const AnyValues& outer) {
      return AnyValues{Scalars{.beta = outer.as<FusedMatmulValues>().beta.factor()}};
    });
  };
  add_pass({}, given.preactivation);
  add_pass(problem.epilogue.activation, given.out);
  return recipe.finish("unfuse[scratch]");
}

bool has_long_sums(const KeepingMatmulProblem& problem, const DeviceTraits& device) {
  return outlasts_scratch(problem.a.size(-1), device);
}

Offer multiply_twice(const KeepingMatmulProblem& problem, const Planner& planner) {
  KeepingRecipe recipe{problem, planner};
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  add_preactivation(recipe, problem);
  add_forward(recipe, problem, problem.epilogue.beta, problem.epilogue.activation,
              {.bias = given.bias, .residual = given.residual, .out = given.out});
  return recipe.finish("twice");
}

}  // namespace gemmet::detail
