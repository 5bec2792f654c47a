#include "backends/cuda/attention/candidates.hpp"

namespace gemmet::detail::cuda {
namespace {

double cudnn_seconds(const AttentionProblem& /*problem*/) { return 1; }
double general_seconds(const AttentionProblem& problem) { return operation_count(problem) / 1e13; }

}  // namespace

void add_attention_candidates(CandidateTable& table) {
  table.add<AttentionProblem>({
      {"hopper", hopper_attention_pays, hopper_attention, hopper_attention_variants},
      {"stage", staging_pays, stage_attention},
      {"general", always, general_attention, nullptr, general_seconds},
      {"cudnn", fallback, cudnn_attention, nullptr, cudnn_seconds},
  });
}

}  // namespace gemmet::detail::cuda
