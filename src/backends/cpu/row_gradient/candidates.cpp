#include "backends/cpu/row_gradient/candidates.hpp"

#include "rewrites/sum_norm_gradients.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class P, auto Rows, std::int64_t ShortestRow>
bool are_short_or_interleaved(const P& problem, const DeviceTraits& /*device*/) {
  const Operand& rows = problem.*Rows;
  return rows.rank() >= 2 && rows.size(-2) >= 16 &&
         (rows.size(-1) < ShortestRow || rows.stride(-2) == 1);
}

}  // namespace

void add_row_gradient_candidates(CandidateTable& table) {
  using Softmax = SoftmaxBackwardProblem;
  using Loss = CrossEntropyProblem;
  table.add<RowNormBackwardProblem>({
      {"rows", always, norm_backward_rows},
      {"sum_gradients", always, sum_norm_gradients},
  });
  table.add<Softmax>({
      {"across_rows", are_short_or_interleaved<Softmax, &Softmax::out, 16>,
       softmax_backward_across_rows},
      {"rows", always, softmax_backward_rows},
  });
  table.add<Loss>({
      {"across_rows", are_short_or_interleaved<Loss, &Loss::logits, 48>, loss_across_rows},
      {"rows", always, loss_rows},
  });
}

}  // namespace gemmet::detail::cpu
