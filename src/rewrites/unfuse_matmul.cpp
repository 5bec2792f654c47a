#include "rewrites/unfuse_matmul.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/gated_activate.hpp"
#include "families/matmul.hpp"
#include "rewrites/fusion_steps.hpp"
#include "rewrites/product_steps.hpp"
#include "rewrites/split_fused_matmul.hpp"

namespace gemmet::detail {
namespace {

using FusedRecipe = Recipe<FusedMatmulProblem>;
using FusedRefs = Refs<FusedMatmulProblem>;

/// The gate's half and then the other, of anything with the columns of a b that holds both.
std::pair<Ref, Ref> halves_of(const Ref& both, Gating gating) {
  const std::int64_t half = both.size(-1) / 2;
  const std::int64_t gate = gating == Gating::first_half ? 0 : half;
  return {both.slice(-1, gate, half), both.slice(-1, half - gate, half)};
}

void add_gated_products(FusedRecipe& recipe, const FusedMatmulProblem& problem) {
  const FusedRefs given = recipe.operands();
  const auto product_by = [&](const Ref& matrix) {
    Dims shape = given.out.shape;
    shape[-1] = matrix.size(-1);
    const Ref sums =
        recipe.scratch(accumulator_of(given.out.dtype), shape, row_major_order(shape.size()));
    add_product(recipe, problem, {.alpha = problem.epilogue.alpha},
                {.a = given.a, .b = matrix, .out = sums});
    return sums;
  };
  Refs<GatedActivateProblem> operands{
      .x = product_by(given.b), .bias = given.bias, .gate_bias = given.gate_bias, .out = given.out};
  if (problem.gating == Gating::apart) {
    operands.gate = product_by(given.gate);
  } else {
    std::tie(operands.gate, operands.x) = halves_of(operands.x, problem.gating);
  }
  GatedActivateProblem pass;
  pass.activation = problem.epilogue.activation;
  recipe.part(pass, operands);
}

/// The same problem, with the halves of b as two operands.
Offer part_halves(const FusedMatmulProblem& problem, const Planner& planner) {
  FusedRecipe recipe{problem, planner};
  FusedRefs operands = recipe.operands();
  std::tie(operands.gate, operands.b) = halves_of(operands.b, problem.gating);
  FusedMatmulProblem apart = problem;
  apart.gating = Gating::apart;
  recipe.part(apart, operands, same_values);
  return recipe.finish("halves");
}

/// Pieces whose scratch fits half of the workspace, which leaves the rest to their parts. It is a
/// refusal if the whole fits, or cannot be cut.
Offer in_chunks(const FusedMatmulProblem& problem, const Planner& planner) {
  const bool has_norm = problem.norm != NormKind::none;
  if (!has_norm && problem.gating == Gating::none) return refusal("it needs no scratch");
  const auto [shape, share] = fusion_scratch(problem);
  if (share >= 1) return refusal("it fits");
  const int columns = shape.size() - 1;
  int dim = 0;
  while (dim < columns && shape[dim] == 1) ++dim;
  if (dim == columns && has_norm) return refusal("a norm takes its row whole");
  if (dim == columns && problem.gating != Gating::apart) return part_halves(problem, planner);
  const auto length = static_cast<std::int64_t>(share * static_cast<double>(shape[dim]));
  return split_along(problem, planner, dim, length);
}

}  // namespace

Offer unfuse_matmul(const FusedMatmulProblem& problem, const Planner& planner) {
  if (Offer chunks = in_chunks(problem, planner)) return chunks;
  const bool has_norm = problem.norm != NormKind::none;
  if (has_norm && problem.gating != Gating::none) return unfuse_norm(problem, planner);
  FusedRecipe recipe{problem, planner};
  FusedRefs rest = recipe.operands();
  if (has_norm) rest.a = add_norm(recipe, problem);
  if (problem.gating == Gating::none) {
    add_product(recipe, problem, problem.epilogue,
                {rest.a, rest.b, rest.bias, rest.residual, rest.out});
  } else {
    add_gated_products(recipe, problem);
  }
  return recipe.finish(has_norm ? "unfuse[norm]" : "unfuse[gate]");
}

}  // namespace gemmet::detail
