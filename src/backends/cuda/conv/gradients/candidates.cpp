#include "backends/cuda/conv/gradients/candidates.hpp"

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/common/naive_transpose.hpp"
#include "backends/cuda/conv/gradients/cudnn_gradients.hpp"
#include "backends/cuda/conv/gradients/hopper/candidate.hpp"
#include "backends/cuda/conv/gradients/own.hpp"
#include "backends/cuda/conv/gradients/rules.hpp"
#include "backends/cuda/conv/mosaic/candidates.hpp"
#include "rewrites/conv_gradients/as_conv.hpp"
#include "rewrites/conv_gradients/as_matmul.hpp"
#include "rewrites/conv_gradients/compose.hpp"
#include "rewrites/conv_gradients/fold_columns.hpp"
#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/stage.hpp"
#include "rewrites/conv_gradients/steps.hpp"

namespace gemmet::detail::cuda {
namespace {

template <class P>
bool is_huge(const P& problem, const DeviceTraits& /*device*/) {
  return exceeds_int32(problem);
}

bool has_uneven_padding(const FilterGradientProblem& problem, const DeviceTraits& /*device*/) {
  return std::ranges::any_of(problem.window.axes,
                             [](const WindowAxis& axis) { return axis.before != axis.after; });
}

/// cuDNN gives no f32 gradient from 16 bits. TF32 holds either 16-bit format exactly, so f32 copies
/// of the images still reach the tensor cores.
Offer widen_gradient(const FilterGradientProblem& problem, const Planner& planner) {
  if (problem.dw.dtype == problem.x.dtype || problem.groups > 1) {
    return refusal("dw is not wider than x, or it has groups");
  }
  Recipe recipe{problem, planner};
  Refs<FilterGradientProblem> operands = recipe.operands();
  for (Ref* image : {&operands.x, &operands.dout}) {
    const Ref wide = recipe.scratch(DType::f32, image->shape, nearest_order(problem.dw));
    recipe.copy(std::exchange(*image, wide), wide);
  }
  FilterGradientProblem part = problem;
  part.precision = Precision::tf32;
  recipe.part(part, operands);
  return or_tiled(recipe.finish("widen"), problem, planner);
}

}  // namespace

void add_conv_gradient_candidates(CandidateTable& table) {
  table.add<ConvBackwardProblem>(is_pair_of_products,
                                 {{"mosaic", always, mosaic_backward, mosaic_backward_variants},
                                  {"gradients", always, compose_backward}});
  add_conv_training_recipes(table);
  table.add<ConvTransposeProblem>({
      {"split_huge", is_huge, split_huge},
      {"mosaic", mosaic_transpose_pays, mosaic_conv<ConvTransposeProblem>,
       mosaic_variants<ConvTransposeProblem>},
      {"strided_depthwise", always, strided_depthwise},
      {"channels_last", shared_copies_pay, stage_channels_last},
      {"pad_channels", padded_copies_pay, pad_gradient_channels},
      {"as_matmul", gemm_pays, transpose_as_matmul},
      {"as_conv", forward_kernels_pay, transpose_as_dense_conv},
      {"cudnn", always, cudnn_gradient, cudnn_gradient_variants},
      {"stage", always, stage_gradient},
      {"loops", fallback, naive_transpose, nullptr, naive_seconds},
      {"unfuse", fallback, unfuse_gradient},
      {"crop", fallback, unpad_gradient},
  });
  table.add<FilterGradientProblem>({
      {"split_huge", is_huge, split_huge},
      {"mosaic", mosaic_filter_gradient_pays, mosaic_conv<FilterGradientProblem>,
       mosaic_variants<FilterGradientProblem>},
      {"sliding", sliding_pays, sliding_filter_gradient},
      {"fold_columns", folding_pays, fold_columns},
      {"as_matmul", gemm_pays, filter_gradient_as_matmul},
      {"hopper", always, hopper_wgrad, hopper_wgrad_variants},
      {"pad_channels", padded_copies_pay, pad_gradient_channels},
      {"direct", direct_filter_gradient_pays, direct_filter_gradient},
      {"cudnn", always, cudnn_gradient, cudnn_gradient_variants},
      {"stage", always, stage_gradient},
      {"unfuse", always, unfuse_gradient},
      {"widen", always, widen_gradient},
      {"pad_image", has_uneven_padding, unpad_gradient},
  });
}

}  // namespace gemmet::detail::cuda
