#include "backends/cpu/norm/candidates.hpp"

#include "rewrites/stage_rows.hpp"

namespace gemmet::detail::cpu {
namespace {

bool has_short_or_strided_rows(const SoftmaxProblem& problem, const DeviceTraits& /*device*/) {
  const Operand& x = problem.x;
  return x.rank() >= 2 && x.size(-2) >= 16 && (x.size(-1) < 8 || x.stride(-2) == 1);
}

Offer any_norm_rows(const RowNormProblem& problem, const Planner& planner) {
  return is_fused_norm(problem) ? fused_norm_rows(problem, planner) : norm_rows(problem, planner);
}

/// A row is summed in segments along its last dimension, which depend on how its dimensions merged.
/// So a row that kept several is staged, after which they are one.
Offer whole_rows(const RowNormProblem& problem, const Planner& planner) {
  if (problem.row_rank == 1) return any_norm_rows(problem, planner);
  return stage_rows(problem, planner, [](const Operand* /*operand*/) { return false; });
}

}  // namespace

void add_norm_candidates(CandidateTable& table) {
  table.add<SoftmaxProblem>({
      {"across_rows", has_short_or_strided_rows, softmax_across_rows},
      {"rows", always, softmax_rows},
  });
  table.add<RowNormProblem>({{"rows", always, any_norm_rows}});
  table.add<BatchNormProblem>({{"dense", always, dense_batch_norm}, {"lines", always, batch_norm}},
                              Serves::both);
  // These take every row through a buffer, so that its strides change nothing.
  table.add<SoftmaxProblem>({{"rows", always, softmax_rows}}, Serves::invariant);
  table.add<RowNormProblem>({{"rows", always, whole_rows}}, Serves::invariant);
}

}  // namespace gemmet::detail::cpu
