#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/hopper/addressing.hpp"
#include "backends/cuda/conv/hopper/tma_plan.hpp"
#include "core/strides.hpp"
#include "rewrites/recipe.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail::cuda {
namespace {

std::vector<HopperConvTiling> tilings_for(const ConvProblem& problem, const Planner& planner) {
  if (!CudaBackend::of(planner).kernel_target().has_wgmma) return {};
  return hopper_conv_tilings(problem, planner.backend().traits());
}

/// `read` has the inputs as the kernel reads them.
Offer offer_launch(const HopperConvTiling& tiling, const ConvProblem& read,
                   const Planner& planner) {
  if (tiling.by_tma != TmaInputs::none) return offer_tma_conv(read, tiling, planner);
  return offer_kernel<ConvProblem>("hopper:" + tiling.name(),
                                   kernels::hopper_conv::conv_launcher(read.x.dtype, tiling.tile),
                                   tiling.params, bind_conv, planner);
}

Offer offer_tiling(const HopperConvTiling& tiling, const ConvProblem& problem,
                   const Planner& planner) {
  if (!tiling.copies) return offer_launch(tiling, problem, planner);
  const ConvProblem staged = with_channels_last_inputs(problem);
  Offer kernel = offer_launch(tiling, staged, planner);
  if (!kernel) return kernel;
  Recipe recipe{problem, planner};
  Refs<ConvProblem> operands = recipe.operands();
  std::string copied;
  const auto stage = [&](Ref& input, const Operand& wanted, const char* name) {
    if (static_cast<const Operand&>(input) == wanted) return;
    input = recipe.stage(input, wanted.shape, channels_last_order(wanted.rank()));
    copied += name;
  };
  stage(operands.x, staged.x, ",x");
  stage(operands.w, staged.w, ",w");
  recipe.step<ConvProblem>(kernel.plan, operands, scalars_for(problem.epilogue));
  return recipe.finish("align[" + copied.substr(1) + "](" + kernel.plan->name() + ")");
}

}  // namespace

Offer hopper_conv(const ConvProblem& problem, const Planner& planner) {
  const std::vector<HopperConvTiling> tilings = tilings_for(problem, planner);
  if (tilings.empty()) return refusal("it takes 2-D images in 16 bits or TF32, on a Hopper");
  if (!planner.variant().empty()) {
    const HopperConvTiling* const named = chosen_tiling(tilings, planner);
    if (named == nullptr) return refusal("there is no such tiling");
    return offer_tiling(*named, problem, planner);
  }
  // Copies may exceed the workspace limit, and the other tilings need no workspace.
  Offer best = offer_tiling(tilings.front(), problem, planner);
  const auto in_place = std::ranges::find(tilings, false, &HopperConvTiling::copies);
  if (best || in_place == tilings.end()) return or_tiled(std::move(best), problem, planner);
  return offer_tiling(*in_place, problem, planner);
}

std::vector<std::string> hopper_conv_variants(const ConvProblem& problem, const Planner& planner) {
  constexpr std::size_t most_tried = 8;
  return other_tilings(tilings_for(problem, planner), most_tried);
}

}  // namespace gemmet::detail::cuda
