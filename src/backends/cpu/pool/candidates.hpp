#pragma once

#include "families/pool.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

void add_pool_candidates(CandidateTable& table);
/// For resizing, and the gradients of that and of pooling.
void add_resampling_candidates(CandidateTable& table);

/// The mean of whole planes, whose pixels or whose channels are contiguous.
Offer global_average(const PoolProblem& problem, const Planner& planner);
/// Small windows over channels-last images, with the accumulators in registers.
Offer pool_by_vectors(const PoolProblem& problem, const Planner& planner);
/// The same on small planes, which it transposes to channels-last and back.
Offer pool_small_planes(const PoolProblem& problem, const Planner& planner);
/// The same with indices or taps, on channels-last copies of whole images.
Offer pool_transposed(const PoolProblem& problem, const Planner& planner);
/// Any window, vectorised along the channels or along the width.
Offer pool_along_channels(const PoolProblem& problem, const Planner& planner);
Offer pool_along_rows(const PoolProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
