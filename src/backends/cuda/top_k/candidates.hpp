#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_top_k_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
