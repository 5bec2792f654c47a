#pragma once

#include "families/grouped_matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// Whether the Hopper kernel takes the weights and the dtypes, on this card.
bool hopper_takes_weights(const GroupedMatmulProblem& problem, const Planner& planner);
/// Whether it reads this x in place.
bool hopper_takes_rows(const Operand& x);

Offer hopper_grouped(const GroupedMatmulProblem& problem, const Planner& planner);
std::vector<std::string> hopper_grouped_variants(const GroupedMatmulProblem& problem,
                                                 const Planner& planner);

}  // namespace gemmet::detail::cuda
