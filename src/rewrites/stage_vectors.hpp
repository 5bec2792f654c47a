#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail {

/// Adds the lists that take level-1 problems whose dimensions did not merge into one. They copy
/// operands to dense scratch, and run the routine on that. Add them before a back end's own.
void add_vector_staging(CandidateTable& table);

}  // namespace gemmet::detail
