#pragma once

#include "families/attention_backward.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Makes a plan of backends/common/attention_loops.hpp.
using LoopsStep = Offer (*)(const AttentionBackwardProblem&, const Planner&);

/// Runs any problem that has keys as plain ones. Pages are gathered, and their gradients scattered
/// back. A gradient that is summed is first made whole, in the accumulator's dtype.
///
/// `survey` checks a problem's indices, and writes its row_scale if it has one. `redo` computes
/// again the elements that are not finite.
Offer make_plain(const AttentionBackwardProblem& problem, const Planner& planner, LoopsStep survey,
                 LoopsStep redo);

}  // namespace gemmet::detail
