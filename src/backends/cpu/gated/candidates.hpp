#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cpu {

/// For gated_activate, and for matmul with a norm or a gate.
void add_gated_candidates(CandidateTable& table);

}  // namespace gemmet::detail::cpu
