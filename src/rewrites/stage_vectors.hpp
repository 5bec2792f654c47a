#pragma once

#include "families/blas_vectors.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail {

/// Adds the lists that take level-1 problems whose dimensions did not merge into one. They copy
/// operands to dense scratch, and run the routine on that. Add them before a back end's own.
/// Where the copies exceed the workspace limit, an update runs in pieces, and a reduction is left
/// to `gather`, which reads its operands in place. That is null if the back end has none.
void add_vector_staging(CandidateTable& table,
                        decltype(CandidateFor<VectorReductionProblem>::make) gather);

}  // namespace gemmet::detail
