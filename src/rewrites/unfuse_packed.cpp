#include "rewrites/unfuse_packed.hpp"

#include "families/gated_activate.hpp"
#include "rewrites/fusion_steps.hpp"
#include "rewrites/split_fused_matmul.hpp"

namespace gemmet::detail {
namespace {

using PackedRecipe = Recipe<PackedMatmulProblem>;

Offer unfuse_packed_gate(const PackedMatmulProblem& problem, const Planner& planner) {
  PackedRecipe recipe{problem, planner};
  const Refs<PackedMatmulProblem> given = recipe.operands();
  const auto product_by = [&](const Ref& matrix, const Ref& order, const PackedFormat& format) {
    const Dims& shape = given.out.shape;
    const Ref sums = recipe.scratch(DType::f32, shape, row_major_order(shape.size()));
    PackedMatmulProblem product;
    product.epilogue.alpha = problem.epilogue.alpha;
    product.deterministic = problem.deterministic;
    product.packing.format = format;
    recipe.part(product, {.a = given.a, .b = matrix, .out = sums, .order = order}, same_values);
    return sums;
  };
  GatedActivateProblem pass;
  pass.activation = problem.epilogue.activation;
  recipe.part(pass, {.x = product_by(given.b, given.order, problem.packing.format),
                     .gate = product_by(given.gate, given.gate_order, problem.packing.gate_format),
                     .bias = given.bias,
                     .gate_bias = given.gate_bias,
                     .out = given.out});
  return recipe.finish("unfuse[gate]");
}

}  // namespace

Offer stage_packed_rows(const PackedMatmulProblem& problem, const Planner& planner) {
  if (problem.out.rank() == 2) return refusal("the rows have one dimension");
  PackedRecipe recipe{problem, planner};
  Refs<PackedMatmulProblem> operands = recipe.operands();
  operands.a = recipe.stage(operands.a, problem.a.shape, row_major_order(problem.a.rank()));
  if (with_operands(problem, operands).out.rank() > 2) {
    return refusal("out or an addend does not merge");
  }
  recipe.part(problem, operands, same_values);
  return recipe.finish("stage");
}

Offer unfuse_packed(const PackedMatmulProblem& problem, const Planner& planner) {
  const bool has_norm = problem.norm != NormKind::none;
  if (!has_norm && !problem.gate) return refusal("it has no norm and no gate");
  const auto [shape, share] = fusion_scratch(problem);
  for (int dim = 0; share < 1 && dim + 1 < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    const auto length = static_cast<std::int64_t>(share * static_cast<double>(shape[dim]));
    if (Offer chunks = split_along(problem, planner, dim, length)) return chunks;
    break;
  }
  return has_norm ? unfuse_norm(problem, planner) : unfuse_packed_gate(problem, planner);
}

}  // namespace gemmet::detail
