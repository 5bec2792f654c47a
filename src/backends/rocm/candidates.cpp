#include "backends/rocm/candidates.hpp"

#include "backends/rocm/blas/candidates.hpp"
#include "backends/rocm/elementwise/candidates.hpp"
#include "backends/rocm/gemm/candidates.hpp"

namespace gemmet::detail::rocm {

CandidateTable candidate_table() {
  CandidateTable table;
  add_blas_candidates(table);
  add_elementwise_candidates(table);
  add_gemm_candidates(table);
  return table;
}

}  // namespace gemmet::detail::rocm
