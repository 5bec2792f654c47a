#pragma once

// A GEMM as a step of a recipe whose values are FusedMatmulValues.

#include "families/fused_matmul.hpp"
#include "families/matmul.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {

inline AnyValues product_scalars(const AnyValues& outer) {
  return AnyValues{outer.as<FusedMatmulValues>().scalars()};
}

/// With the precision of `problem`. k may be 0.
template <class P>
void add_product(RecipeBase& recipe, const P& problem, const Epilogue& epilogue,
                 const Refs<MatmulProblem>& operands, StepValues scalars = product_scalars) {
  if (operands.a.size(-1) == 0) {
    EpilogueProblem pass;
    pass.epilogue = epilogue;
    return recipe.part(pass,
                       {.bias = operands.bias, .residual = operands.residual, .out = operands.out},
                       std::move(scalars));
  }
  MatmulProblem product;
  product.epilogue = epilogue;
  product.precision = problem.precision;
  product.deterministic = problem.deterministic;
  recipe.part(product, operands, std::move(scalars));
}

}  // namespace gemmet::detail
