#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_grouped_gradient_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
