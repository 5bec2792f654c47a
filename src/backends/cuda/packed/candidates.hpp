#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

/// For matmul and grouped_matmul by packed weights.
void add_packed_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
