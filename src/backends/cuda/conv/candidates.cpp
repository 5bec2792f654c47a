#include "backends/cuda/conv/candidates.hpp"

#include "backends/cuda/common/candidates.hpp"
#include "backends/cuda/conv/depthwise/candidate.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"
#include "backends/cuda/conv/hopper/tiling.hpp"
#include "backends/cuda/conv/mosaic/candidates.hpp"
#include "backends/cuda/conv/rules.hpp"
#include "backends/cuda/gemm/short_k/candidates.hpp"
#include "rewrites/conv_as_matmul.hpp"
#include "rewrites/split.hpp"
#include "rewrites/stage_conv.hpp"

namespace gemmet::detail::cuda {
namespace {

bool is_huge(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return exceeds_int32(problem);
}

bool has_several_channels(const ConvProblem& problem, const DeviceTraits& /*device*/) {
  return problem.x.size(1) > 1;
}

bool has_no_epilogue(const ConvProblem& problem) { return !has_epilogue(problem); }

Offer cudnn_or_own(const ConvProblem& problem, const Planner& planner) {
  if (is_depthwise(problem) || hopper_conv_tilings(problem, planner.backend().traits()).empty()) {
    return refusal("only cuDNN takes it");
  }
  Offer vendors = cudnn_conv(problem, planner);
  if (!vendors || !cudnn_engine_predates_hopper(*vendors.plan)) return vendors;
  return grouped_beats_hopper(problem, planner.backend().traits()) ? grouped_conv(problem, planner)
                                                                   : hopper_conv(problem, planner);
}

double seconds_to_compile(const ConvProblem& /*problem*/) { return 2; }

}  // namespace

void add_conv_candidates(CandidateTable& table) {
  table.add<ConvProblem>({
      {"split_huge", is_huge, split_huge},
      {"mosaic", mosaic_conv_pays, mosaic_conv<ConvProblem>, mosaic_variants<ConvProblem>},
      {"depthwise", always, depthwise_conv, depthwise_variants},
      {"grouped", grouped_conv_pays, grouped_conv, grouped_variants},
      {"direct", direct_conv_pays, direct_conv},
      {"unfuse_depthwise", unfusing_pays, unfuse_in_place<has_no_epilogue>},
      {"short_k", short_k_pays<ConvProblem>, short_k<ConvProblem>, short_k_variants<ConvProblem>},
      {"hopper", hopper_conv_pays, hopper_conv, hopper_conv_variants},
      {"cudnn_few_channels", has_several_channels, cudnn_few_channels},
      {"folded", implicit_gemm_pays, implicit_gemm},
      {"unfuse_folded", implicit_gemm_pays, unfuse_in_place<implicit_gemm_fuses>},
      {"as_matmul", matmul_pays, conv_as_matmul},
      {"pad_channels", padding_channels_pays, pad_channels},
      {"cudnn_or_own", always, cudnn_or_own},
      {"cudnn", always, cudnn_conv, cudnn_variants},
      {"stage", always, stage_conv},
      {"unfuse", always, unfuse_for<cudnn_fuses>},
      {"pad_image", always, pad_image},
      {"cudnn_compiled", always, cudnn_compiled_conv, cudnn_compiled_variants, seconds_to_compile},
      {"loops", fallback, naive, nullptr, naive_seconds},
  });
}

}  // namespace gemmet::detail::cuda
