#include "backends/cuda/gemm/hopper/keeping.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/gemm/fused_candidates.hpp"
#include "rewrites/fusion_steps.hpp"
#include "rewrites/matmul_gradient.hpp"
#include "rewrites/product_steps.hpp"

namespace gemmet::detail::cuda {
namespace {

/// In the residual's place, the preactivation has its dimensions merged with out's.
MatmulProblem product_of(const KeepingMatmulProblem& problem) {
  MatmulProblem product;
  product.epilogue = problem.epilogue;
  product.named() = {problem.a, problem.b, problem.bias, problem.preactivation, problem.out};
  product.workspace_limit = problem.workspace_limit;
  product.normalise();
  return product;
}

/// All the tilings of the product alone, the fastest first.
std::vector<HopperTiling> plain_tilings(MatmulProblem product, const DeviceTraits& device) {
  product.residual = {};
  return hopper_tilings(product, device);
}

std::vector<HopperTiling> keeping_tilings(const KeepingMatmulProblem& problem,
                                          const DeviceTraits& device) {
  if (problem.residual || !is_16_bit_float(problem.out.dtype) || problem.a.size(-1) == 0) return {};
  // The second store asks what a residual's load does, and costs about as much.
  std::vector<HopperTiling> tilings = hopper_tilings(product_of(problem), device);
  std::erase_if(tilings, [](const HopperTiling& tiling) { return !tiling.is_ping_pong; });
  return tilings;
}

}  // namespace

FusedMatmulProblem without_keeping(const KeepingMatmulProblem& problem) {
  FusedMatmulProblem gated;
  gated.named() = {problem.a,   problem.b,    problem.bias,     {},
                   problem.out, problem.gate, problem.gate_bias};
  gated.epilogue = problem.epilogue;
  gated.gating = Gating::apart;
  return gated;
}

Offer hopper_keeping(const KeepingMatmulProblem& problem, const Planner& planner) {
  if (problem.a.size(-1) == 0) return refusal("there are no sums");
  // Neither kernel has a norm.
  if (problem.norm != NormKind::none) return unfuse_norm(problem, planner);
  if (problem.gate) return hopper_gated_keeping(problem, planner);
  const std::vector<HopperTiling> tilings = keeping_tilings(problem, planner.backend().traits());
  const HopperTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) {
    return refusal("it needs aligned 16-bit outputs, and no addend but a bias");
  }
  Offer kernel = offer_with_preactivation(product_of(problem), *tiling, planner);
  if (!kernel) return kernel;
  Recipe recipe{problem, planner};
  const Refs<KeepingMatmulProblem> given = recipe.operands();
  recipe.step<MatmulProblem>(
      kernel.plan, {given.a, given.b, given.bias, given.preactivation, given.out}, product_scalars);
  return recipe.finish(kernel.plan->name());
}

std::vector<std::string> hopper_keeping_variants(const KeepingMatmulProblem& problem,
                                                 const Planner& planner) {
  if (problem.norm != NormKind::none) return {};
  if (problem.gate) return hopper_gated_variants(without_keeping(problem), planner);
  return other_tilings(keeping_tilings(problem, planner.backend().traits()));
}

bool hopper_keeping_pays(const KeepingMatmulProblem& problem, const DeviceTraits& device) {
  if (problem.gate) return hopper_gated_pays(without_keeping(problem), device);
  const std::vector<HopperTiling> tilings = keeping_tilings(problem, device);
  if (tilings.empty()) return false;
  // The other ways run the best plain GEMM, and then passes or the GEMM again.
  const double plain = plain_tilings(product_of(problem), device).front().seconds;
  const double pass =
      device.launch_seconds + (2 * distinct_bytes(problem.out) / device.bytes_per_second);
  const double rest = would_round_twice(problem) ? std::min(3 * pass, plain) : pass;
  return tilings.front().seconds < plain + rest;
}

}  // namespace gemmet::detail::cuda
