#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cpu {

/// For packed and grouped products, and for batch-invariant ones of real floats.
void add_row_gemm_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cpu
