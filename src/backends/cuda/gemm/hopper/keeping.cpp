#include "backends/cuda/gemm/hopper/keeping.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"
#include "rewrites/fusion_steps.hpp"
#include "rewrites/preactivation.hpp"
#include "rewrites/product_steps.hpp"

namespace gemmet::detail::cuda {
namespace {

/// In the residual's place, the preactivation has its dimensions merged with out's.
MatmulProblem product_of(const KeepingMatmulProblem& problem, const Operand& a) {
  MatmulProblem product;
  product.epilogue = problem.epilogue;
  product.named() = {a, problem.b, problem.bias, problem.preactivation, problem.out};
  product.normalise();
  return product;
}

/// All the tilings of the product alone, the fastest first.
std::vector<HopperTiling> plain_tilings(MatmulProblem product, const DeviceTraits& device) {
  product.residual = {};
  return hopper_tilings(product, device);
}

std::vector<HopperTiling> keeping_tilings(const KeepingMatmulProblem& problem, const Operand& a,
                                          const DeviceTraits& device) {
  if (problem.residual || !is_16_bit_float(problem.out.dtype) || a.size(-1) == 0) return {};
  const MatmulProblem product = product_of(problem, a);
  std::vector<HopperTiling> tilings = plain_tilings(product, device);
  std::erase_if(tilings, [&](const HopperTiling& tiling) {
    return !tiling.is_ping_pong || !has_tma_stores(product.residual, tiling.n_dim());
  });
  return tilings;
}

/// The product's own a, which is scratch if there is a norm.
Ref normalised(Recipe<KeepingMatmulProblem>& recipe, const KeepingMatmulProblem& problem) {
  const bool has_norm = problem.norm != NormKind::none && problem.a.size(-1) > 0;
  return has_norm ? add_norm(recipe, problem) : recipe.operands().a;
}

}  // namespace

Offer hopper_keeping(const KeepingMatmulProblem& problem, const Planner& planner) {
  Recipe recipe{problem, planner};
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  const Ref a = normalised(recipe, problem);
  const std::vector<HopperTiling> tilings = keeping_tilings(problem, a, planner.backend().traits());
  const HopperTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr)
    return refusal("it needs aligned 16-bit outputs, and no addend but a bias");
  MatmulProblem product = product_of(problem, a);
  product.workspace_limit = problem.workspace_limit;
  Offer kernel = offer_with_preactivation(product, *tiling, planner);
  if (!kernel) return kernel;
  recipe.step<MatmulProblem>(kernel.plan, {a, given.b, given.bias, given.preactivation, given.out},
                             product_scalars);
  return recipe.finish(kernel.plan->name());
}

std::vector<std::string> hopper_keeping_variants(const KeepingMatmulProblem& problem,
                                                 const Planner& planner) {
  Recipe recipe{problem, planner};
  return other_tilings(
      keeping_tilings(problem, normalised(recipe, problem), planner.backend().traits()));
}

bool hopper_keeping_pays(const KeepingMatmulProblem& problem, const DeviceTraits& device) {
  const std::vector<HopperTiling> tilings = keeping_tilings(problem, problem.a, device);
  if (tilings.empty()) return false;
  // The other ways run the best plain GEMM, and then passes or the GEMM again.
  const double plain = plain_tilings(product_of(problem, problem.a), device).front().seconds;
  const double pass =
      device.launch_seconds + (2 * distinct_bytes(problem.out) / device.bytes_per_second);
  const double rest =
      would_round_twice(problem.out.dtype, problem.epilogue) ? std::min(3 * pass, plain) : pass;
  return tilings.front().seconds < plain + rest;
}

}  // namespace gemmet::detail::cuda
