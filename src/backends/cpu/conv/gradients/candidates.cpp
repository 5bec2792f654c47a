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

/// Otherwise the phases write their pixels in place, where the GEMM would need a pass.
bool transpose_suits_matmul(const ConvTransposeProblem& problem, const DeviceTraits& /*device*/) {
  if (!windows_tile_out(problem)) return false;
  if (pixels_of(problem.x) == 1 || pixels_of(problem.w) > 8) return true;
  return pixels_of(problem.w) == 1 && !has_inner_channels(problem.out) &&
         pixels_of(problem.x) >= 256;
}

/// Each phase would transpose x, and scatter single elements into out. With few filters in all, it
/// runs along the rows instead.
bool has_planar_phases(const ConvTransposeProblem& problem, const DeviceTraits& /*device*/) {
  return problem.window.at(problem.x.rank() - 1).stride > 1 && pixels_of(problem.w) > 1 &&
         !has_inner_channels(problem.out) && problem.out.size(1) > 4 &&
         problem.x.dtype != DType::f64;
}

/// The GEMM has 16-bit products, and prefetches the images that a thin pointwise layer waits for.
bool suits_matmul(const FilterGradientProblem& problem, const DeviceTraits& /*device*/) {
  if (!has_disjoint_windows(problem)) return false;
  if (pixels_of(problem.dout) == 1 || problem.x.dtype != DType::f32) return true;
  return pixels_of(problem.x) == pixels_of(problem.dout) &&
         std::min(problem.dw.size(0), problem.dw.size(1)) <= 64;
}

std::vector<std::string> narrower_gradient_vectors(const FilterGradientProblem& problem,
                                                   const Planner& planner) {
  return narrower_vectors(forward_of(problem), planner);
}

}  // namespace

void add_conv_gradient_candidates(CandidateTable& table) {
  add_conv_training_recipes(table);
  table.add<ConvTransposeProblem>({
      {"as_matmul", transpose_suits_matmul, transpose_as_matmul},
      {"channels_last", has_planar_phases, stage_channels_last},
      {"as_conv", always, transpose_as_conv},
      {"split_groups", fallback, split_groups},
  });
  table.add<FilterGradientProblem>({
      {"as_matmul", suits_matmul, filter_gradient_as_matmul},
      {"depthwise", always, depthwise_filter_gradient, narrower_gradient_vectors},
      {"direct", always, direct_filter_gradient, narrower_gradient_vectors},
      {"as_conv", always, filter_gradient_as_conv},
      {"split_groups", fallback, split_groups},
  });
}

}  // namespace gemmet::detail::cpu
