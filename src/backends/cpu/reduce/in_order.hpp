#pragma once

#include "families/reduce.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

/// Sums and means of floats, in an order that follows from the reduced axes' sizes alone.
Offer sums_in_order(const ReduceProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
