#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_indexing_candidates(CandidateTable& table);
/// Those of them for a scatter that adds.
void add_scatter_sum_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
