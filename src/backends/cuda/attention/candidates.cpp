#include "backends/cuda/attention/candidates.hpp"

#include "backends/cuda/attention/mma/candidates.hpp"
#include "backends/cuda/attention/rules.hpp"

namespace gemmet::detail::cuda {
namespace {

double cudnn_seconds(const AttentionProblem& /*problem*/) { return 1; }
double general_seconds(const AttentionProblem& problem) { return operation_count(problem) / 1e13; }

}  // namespace

void add_attention_candidates(CandidateTable& table) {
  table.add<AttentionProblem>({
      {"hopper", hopper_attention_pays, hopper_attention, hopper_attention_variants},
      {"mma_decode", mma_decode_pays, mma_decode, mma_decode_variants},
      {"mma_prefill", always, mma_prefill, mma_prefill_variants},
      {"chunked", chunked_attention_pays, chunked_attention},
      {"stage", staging_pays, stage_attention},
      {"general", always, general_attention, nullptr, general_seconds},
      {"cudnn", fallback, cudnn_attention, nullptr, cudnn_seconds},
  });
}

}  // namespace gemmet::detail::cuda
