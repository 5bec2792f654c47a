#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::cpu {

CandidateTable candidate_table();

}  // namespace gemmet::detail::cpu
