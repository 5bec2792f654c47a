#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_channel_norm_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cuda
