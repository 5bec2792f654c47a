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

/// dout becomes a filter, and no kernel has room for a large one.
Offer long_filter_as_conv(const FilterGradientProblem& problem, const Planner& planner) {
  constexpr std::int64_t most_taps = 1 << 11;
  if (problem.groups == 1 || pixels_of(problem.dout) > most_taps) {
    return refusal("it has no groups, or dout is too large a filter");
  }
  return filter_gradient_as_conv(problem, planner);
}

bool is_depthwise_image(const ConvTransposeProblem& problem, const DeviceTraits& /*device*/) {
  return problem.groups > 1 && problem.x.size(1) == problem.groups && problem.out.rank() == 4;
}

/// The kernels for thin groups on CUDA cores follow one order of memory, and take 2 to 10 times as
/// long across another. So `image` is copied to the order of `other`.
template <class P>
Offer reorder(const P& problem, std::size_t image, const Operand& other, const Planner& planner) {
  const Operand& given = problem.operand(image);
  if (problem.groups == 1 || problem.x.size(1) > 4 * problem.groups || pixels_of(given) == 1 ||
      has_inner_channels(given) == has_inner_channels(other)) {
    return refusal("it has no thin groups whose images differ in their order");
  }
  Recipe recipe{problem, planner};
  Refs<P> operands = recipe.operands();
  Ref& staged = operand_at(operands, image);
  staged = recipe.stage(staged, given.shape, nearest_order(other));
  recipe.part(problem, operands);
  return recipe.finish("reorder");
}

Offer reorder_x(const ConvTransposeProblem& problem, const Planner& planner) {
  return reorder(problem, 0, problem.out, planner);
}

Offer reorder_dout(const FilterGradientProblem& problem, const Planner& planner) {
  return reorder(problem, 1, problem.x, planner);
}

/// The depthwise kernel reads a flipped filter in place.
Offer transpose_as_depthwise(const ConvTransposeProblem& problem, const Planner& planner) {
  if (!is_depthwise_image(problem, planner.backend().traits()) || problem.x.dtype == DType::f64) {
    return refusal("it is no 2-D depthwise layer, or is in f64");
  }
  return transpose_as_conv(problem, planner);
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
      {"reorder", is_depthwise_image, reorder_x},
      {"strided_depthwise", always, strided_depthwise},
      {"as_depthwise", always, transpose_as_depthwise},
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
      {"as_conv", forward_kernels_pay, long_filter_as_conv},
      {"mosaic", mosaic_filter_gradient_pays, mosaic_conv<FilterGradientProblem>,
       mosaic_variants<FilterGradientProblem>},
      {"reorder", always, reorder_dout},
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
