#pragma once

#include "families/grouped_matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Cuts the columns of out and of dense weights into pieces of at most `length`, or of 1.
Offer split_columns(const GroupedMatmulProblem& problem, const Planner& planner,
                    std::int64_t length);

}  // namespace gemmet::detail
