#pragma once

#include "families/attention_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Makes the plan that checks a problem's indices, and writes its row_scale if it has one.
using Survey = Offer (*)(const AttentionBackwardProblem&, const Planner&);

/// Runs any problem that has keys as plain ones. Pages are gathered, and their gradients scattered
/// back. A gradient that is summed is first made whole, in the accumulator's dtype.
Offer make_plain(const AttentionBackwardProblem& problem, const Planner& planner, Survey survey);

}  // namespace gemmet::detail
