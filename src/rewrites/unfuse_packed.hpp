#pragma once

#include "families/packed_matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Takes off the norm if there is one, which runs by itself into scratch. Else a gate becomes two
/// products into f32 and a gated activation. Rows are taken in chunks if the workspace is short.
Offer unfuse_packed(const PackedMatmulProblem& problem, const Planner& planner);

/// For rows in several dimensions that would merge if a were dense: one product by a copy of it.
Offer stage_packed_rows(const PackedMatmulProblem& problem, const Planner& planner);

/// For rows in several dimensions that did not merge: a product for each index of all but the
/// longest of them.
Offer split_packed_rows(const PackedMatmulProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
