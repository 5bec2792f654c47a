#include "backends/cuda/conv/gradients/candidates.hpp"

#include "backends/cuda/common/naive_transpose.hpp"
#include "backends/cuda/conv/gradients/cudnn_gradients.hpp"
#include "backends/cuda/conv/gradients/direct_candidate.hpp"
#include "rewrites/conv_gradients/as_conv.hpp"
#include "rewrites/conv_gradients/as_matmul.hpp"
#include "rewrites/conv_gradients/compose.hpp"
#include "rewrites/conv_gradients/pieces.hpp"
#include "rewrites/conv_gradients/stage.hpp"

namespace gemmet::detail::cuda {
namespace {

template <class P>
bool is_huge(const P& problem, const DeviceTraits& /*device*/) {
  return exceeds_int32(problem);
}

}  // namespace

void add_conv_gradient_candidates(CandidateTable& table) {
  add_conv_training_recipes(table);
  table.add<ConvTransposeProblem>({
      {"split_huge", is_huge, split_huge},
      {"as_matmul", always, transpose_as_matmul},
      {"cudnn", always, cudnn_gradient, cudnn_gradient_variants},
      {"as_conv", always, transpose_as_dense_conv},
      {"loops", fallback, naive_transpose},
      {"channels_last", fallback, stage_channels_last},
      {"pad_channels", fallback, pad_gradient_channels},
      {"stage", fallback, stage_gradient},
      {"unfuse", fallback, unfuse_gradient},
      {"crop", fallback, unpad_gradient},
  });
  table.add<FilterGradientProblem>({
      {"split_huge", is_huge, split_huge},
      {"as_matmul", always, filter_gradient_as_matmul},
      {"cudnn", always, cudnn_gradient, cudnn_gradient_variants},
      {"pad_channels", always, pad_gradient_channels},
      {"stage", always, stage_gradient},
      {"unfuse", always, unfuse_gradient},
      {"pad_image", always, unpad_gradient},
      {"as_conv", fallback, filter_gradient_as_conv},
      {"direct", fallback, direct_filter_gradient},
  });
}

}  // namespace gemmet::detail::cuda
