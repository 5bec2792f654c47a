#include "backends/cuda/blas/candidates.hpp"

#include "rewrites/stage_triangular.hpp"
#include "rewrites/stage_vectors.hpp"

namespace gemmet::detail::cuda {

void add_blas_candidates(CandidateTable& table) {
  add_vector_staging(table, vector_reduction);
  table.add<VectorReductionProblem>({
      {"vectors", always, vector_reduction},
      {"cublas", fallback, cublas_reduction},
  });
  table.add<VectorUpdateProblem>({
      {"vectors", always, vector_update},
      {"cublas", fallback, cublas_update},
  });
  table.add<SwapProblem>({
      {"vectors", always, vector_swap},
      {"cublas", fallback, cublas_swap},
  });
  table.add<TriangularProblem>(is_trsm, {{"cublas", always, cublas_triangular},
                                         {"stage", always, stage_triangular},
                                         {"substitution", fallback, substitution}});
  // syrk.
  table.add<TriangularProblem>({
      {"cublas", always, cublas_triangular},
      {"stage", always, stage_triangular},
  });
  table.add<CopyTriangleProblem>({{"loops", always, copy_triangle}});
}

}  // namespace gemmet::detail::cuda
