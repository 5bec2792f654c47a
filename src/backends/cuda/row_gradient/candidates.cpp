#include "backends/cuda/row_gradient/candidates.hpp"

#include "core/dtypes.hpp"
#include "rewrites/sum_norm_gradients.hpp"

namespace gemmet::detail::cuda {
namespace {

/// A shorter unaligned row would be all peeled scalars.
template <class P, auto Rows>
bool have_vectors(const P& problem, const DeviceTraits& /*device*/) {
  const Operand& rows = problem.*Rows;
  const std::int64_t bytes = rows.size(-1) * bytes_of(rows.dtype);
  return bytes >= 32 || bytes % vector_bytes == 0;
}

}  // namespace

void add_row_gradient_candidates(CandidateTable& table) {
  using Softmax = SoftmaxBackwardProblem;
  using Loss = CrossEntropyProblem;
  table.add<RowNormBackwardProblem>({
      {"pipelined_rows", always, pipelined_norm_backward},
      {"stage", always, staged_norm_backward},
      {"any_rows", always, any_norm_backward},
      {"sum_gradients", always, sum_norm_gradients},
  });
  table.add<Softmax>({
      {"cached_rows", have_vectors<Softmax, &Softmax::out>, cached_softmax_backward},
      {"any_rows", always, any_softmax_backward},
  });
  table.add<Loss>({
      {"cached_rows", have_vectors<Loss, &Loss::logits>, cached_loss},
      {"any_rows", always, any_loss},
  });
}

}  // namespace gemmet::detail::cuda
