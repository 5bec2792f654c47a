#include "backends/cuda/attention/backward/candidates.hpp"

#include "backends/cuda/attention/backward/bind.hpp"
#include "backends/cuda/common/kernel_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

double cudnn_seconds(const AttentionBackwardProblem& /*problem*/) { return 1; }
double general_seconds(const AttentionBackwardProblem& problem) {
  return operation_count(problem.forward()) / 3e12;
}

}  // namespace

Offer general_backward(const AttentionBackwardProblem& problem, const Planner& planner) {
  return offer_kernel<AttentionBackwardProblem>(
      "general", kernels::attention_backward::general_launcher(problem.q.dtype),
      with_loops(kernel_params(problem), problem), bind, planner);
}

void add_attention_backward_candidates(CandidateTable& table) {
  table.add<AttentionBackwardProblem>(
      is_plain_attention_backward,
      {
          {"hopper", always, hopper_backward, hopper_backward_variants},
          {"mma", always, mma_backward, mma_backward_variants},
          {"stage", backward_staging_pays, stage_backward},
          {"general", always, general_backward, nullptr, general_seconds},
          {"cudnn", fallback, cudnn_backward, nullptr, cudnn_seconds},
      });
}

}  // namespace gemmet::detail::cuda
