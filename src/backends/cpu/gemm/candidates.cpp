#include "backends/cpu/gemm/candidates.hpp"

#include "backends/cpu/common/naive.hpp"
#include "rewrites/unfuse.hpp"

namespace gemmet::detail::cpu {
namespace {

bool suits_openblas(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  return openblas_supports(problem);
}

bool suits_openblas_unfused(const MatmulProblem& problem, const DeviceTraits& /*device*/) {
  return unfuses_in_place(problem, openblas_supports);
}

Offer blas_matmul_unfused(const MatmulProblem& problem, const Planner& planner) {
  if (!unfuses_in_place(problem, openblas_supports)) return refusal("OpenBLAS cannot write to out");
  return unfuse(problem, planner, openblas_supports);
}

}  // namespace

void add_gemm_candidates(CandidateTable& table) {
  const CandidateFor<MatmulProblem> tiles{"tiles", always, tiled_matmul};
  const CandidateFor<MatmulProblem> loops{"loops", fallback, naive, nullptr, naive_seconds};
  table.add<MatmulProblem>(is_scaled, {tiles, loops});
  table.add<MatmulProblem>({
      {"outer_product", always, outer_product},
      {"openblas", suits_openblas, blas_matmul},
      {"unfuse", suits_openblas_unfused, blas_matmul_unfused},
      tiles,
      loops,
  });
}

}  // namespace gemmet::detail::cpu
