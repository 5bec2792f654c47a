#include "backends/rocm/blas/candidates.hpp"

#include "rewrites/stage_triangular.hpp"
#include "rewrites/stage_vectors.hpp"

namespace gemmet::detail::rocm {

void add_blas_candidates(CandidateTable& table) {
  add_vector_staging(table, nullptr);
  table.add<VectorReductionProblem>({
      {"reduction", always, rocblas_reduction},
      {"stage", always, stage_reduction},
  });
  table.add<VectorUpdateProblem>({
      {"update", always, update_vector},
      {"read_scalars", always, axpy_reading_alpha},
  });
  table.add<SwapProblem>({{"update", always, swap_vectors}});
  table.add<TriangularProblem>({
      {"rocblas", always, rocblas_triangular},
      {"stage", always, stage_triangular},
  });
  table.add<CopyTriangleProblem>({{"rocblas", always, copy_triangle}});
}

}  // namespace gemmet::detail::rocm
