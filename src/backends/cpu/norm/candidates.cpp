#include "backends/cpu/norm/candidates.hpp"

namespace gemmet::detail::cpu {
namespace {

bool has_short_or_strided_rows(const SoftmaxProblem& problem, const DeviceTraits& /*device*/) {
  const Operand& x = problem.x;
  return x.rank() >= 2 && x.size(-2) >= 16 && (x.size(-1) < 8 || x.stride(-2) == 1);
}

}  // namespace

void add_norm_candidates(CandidateTable& table) {
  table.add<SoftmaxProblem>({
      {"across_rows", has_short_or_strided_rows, softmax_across_rows},
      {"rows", always, softmax_rows},
  });
  table.add<RowNormProblem>({{"rows", always, norm_rows}});
  table.add<FusedNormProblem>({{"rows", always, fused_norm_rows}});
  table.add<BatchNormProblem>({
      {"dense", always, dense_batch_norm},
      {"lines", always, batch_norm},
  });
}

}  // namespace gemmet::detail::cpu
