#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

/// For the gradients of element-wise operations, reductions, gather and matmul.
void add_gradient_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
