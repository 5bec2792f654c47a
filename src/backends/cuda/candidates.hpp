#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

/// Every family's candidates on an NVIDIA GPU.
CandidateTable candidate_table();

}  // namespace gemmet::detail::cuda
