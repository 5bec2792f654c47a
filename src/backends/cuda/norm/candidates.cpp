#include "backends/cuda/norm/candidates.hpp"

#include "core/dtypes.hpp"

namespace gemmet::detail::cuda {
namespace {

/// The rows are not contiguous, or are too short to be mostly whole vectors.
template <class P>
bool staging_rows_pays(const P& problem, const DeviceTraits& /*device*/) {
  const Operand& x = problem.x;
  const std::int64_t bytes = x.size(-1) * bytes_of(x.dtype);
  return x.stride(-1) != 1 || bytes < 32 || (bytes % vector_bytes != 0 && bytes < 256);
}

template <class P>
void add_row_candidates(CandidateTable& table) {
  table.add<P>({
      {"staged_rows", staging_rows_pays<P>, staged_rows<P>},
      {"register_rows", always, register_rows<P>},
      {"contiguous_rows", always, contiguous_rows<P>},
      {"any_rows", always, any_rows<P>},
  });
}

}  // namespace

void add_norm_candidates(CandidateTable& table) {
  add_row_candidates<SoftmaxProblem>(table);
  add_row_candidates<RowNormProblem>(table);
  table.add<BatchNormProblem>({{"channels", always, batch_norm}});
}

}  // namespace gemmet::detail::cuda
