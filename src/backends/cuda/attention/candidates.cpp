#include "backends/cuda/attention/candidates.hpp"

#include "backends/cuda/attention/backward/candidates.hpp"
#include "backends/cuda/attention/mma/candidates.hpp"
#include "backends/cuda/attention/rules.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cuda {
namespace {

double cudnn_seconds(const AttentionProblem& /*problem*/) { return 1; }
double general_seconds(const AttentionProblem& problem) { return operation_count(problem) / 1e13; }

/// With no keys, every kernel gives the same.
bool suits_mma(const AttentionProblem& problem) {
  return is_16_bit_float(problem.q.dtype) &&
         std::max(problem.head_size(), problem.value_size()) <= 256 && problem.sequences() > 0 &&
         problem.keys() > 0 && problem.k.size(0) > 0;
}

}  // namespace

void add_attention_candidates(CandidateTable& table) {
  table.add<AttentionProblem>(suits_mma,
                              {
                                  {"segments", mma_segments_pay, mma_segments},
                                  {"in_order", always, mma_in_order},
                                  {"stage", always, stage_attention},
                              },
                              Serves::invariant);
  table.add<AttentionProblem>({{"general", always, general_attention, nullptr, general_seconds}},
                              Serves::invariant);
  table.add<AttentionProblem>({
      {"hopper", hopper_attention_pays, hopper_attention, hopper_attention_variants},
      {"mma_decode", mma_decode_pays, mma_decode, mma_decode_variants},
      {"mma_prefill", always, mma_prefill, mma_prefill_variants},
      {"chunked", chunked_attention_pays, chunked_attention},
      {"stage", staging_pays, stage_attention},
      {"general", always, general_attention, nullptr, general_seconds},
      {"cudnn", fallback, cudnn_attention, nullptr, cudnn_seconds},
  });
  add_attention_backward_candidates(table);
}

}  // namespace gemmet::detail::cuda
