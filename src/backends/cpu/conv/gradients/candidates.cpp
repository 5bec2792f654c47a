#include "backends/cpu/conv/gradients/candidates.hpp"

#include "backends/cpu/conv/tile_multiplier.hpp"
#include "rewrites/conv_gradients/as_conv.hpp"
#include "rewrites/conv_gradients/as_matmul.hpp"
#include "rewrites/conv_gradients/compose.hpp"
#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/stage.hpp"
#include "rewrites/conv_gradients/steps.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A pointwise layer is better served by the forward convolution's own rules.
bool upsamples_by_tiles(const ConvTransposeProblem& problem, const DeviceTraits& /*device*/) {
  return pixels_of(problem.w) > 1 && windows_tile_out(problem);
}

/// Each phase would transpose x, and scatter single elements into out.
bool has_planar_phases(const ConvTransposeProblem& problem, const DeviceTraits& /*device*/) {
  return problem.window.at(problem.x.rank() - 1).stride > 1 && pixels_of(problem.w) > 1 &&
         !has_inner_channels(problem.out) && problem.x.dtype != DType::f64;
}

bool suits_matmul(const FilterGradientProblem& problem, const DeviceTraits& /*device*/) {
  return has_disjoint_windows(problem) &&
         (pixels_of(problem.dout) == 1 || problem.x.dtype != DType::f32);
}

std::vector<std::string> narrower_gradient_vectors(const FilterGradientProblem& problem,
                                                   const Planner& planner) {
  return narrower_vectors(forward_of(problem), planner);
}

}  // namespace

void add_conv_gradient_candidates(CandidateTable& table) {
  add_conv_training_recipes(table);
  table.add<ConvTransposeProblem>({
      {"as_matmul", upsamples_by_tiles, transpose_as_matmul},
      {"channels_last", has_planar_phases, stage_channels_last},
      {"as_conv", always, transpose_as_conv},
      {"split_groups", fallback, split_groups},
  });
  table.add<FilterGradientProblem>({
      {"as_matmul", suits_matmul, filter_gradient_as_matmul},
      {"direct", always, direct_filter_gradient, narrower_gradient_vectors},
      {"as_conv", always, filter_gradient_as_conv},
      {"split_groups", fallback, split_groups},
  });
}

}  // namespace gemmet::detail::cpu
