#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cpu {

void add_rope_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cpu
