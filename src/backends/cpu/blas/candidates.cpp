#include "backends/cpu/blas/candidates.hpp"

#include "rewrites/stage_triangular.hpp"
#include "rewrites/stage_vectors.hpp"

namespace gemmet::detail::cpu {

void add_blas_candidates(CandidateTable& table) {
  add_vector_staging(table, reduction);
  table.add<VectorReductionProblem>({{"reduction", always, reduction}});
  table.add<VectorUpdateProblem>({{"update", always, vector_update}});
  table.add<SwapProblem>({{"update", always, vector_swap}});
  table.add<TriangularProblem>({
      {"openblas", always, blas_triangular},
      {"stage", always, stage_triangular},
  });
  table.add<CopyTriangleProblem>({{"loops", always, copy_triangle}});
}

}  // namespace gemmet::detail::cpu
