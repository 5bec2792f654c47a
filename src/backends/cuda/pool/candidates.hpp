#pragma once

#include "families/pool_backward.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_pool_candidates(CandidateTable& table);
/// For resizing, and the gradients of that and of pooling.
void add_resampling_candidates(CandidateTable& table);

/// One window over the whole image, which many threads reduce together.
Offer global_pooling(const PoolProblem& problem, const Planner& planner);
/// Channels-last images, vectorised over channels.
Offer channel_pooling(const PoolProblem& problem, const Planner& planner);
/// Dense NCHW images, staged through shared memory.
Offer plane_pooling(const PoolProblem& problem, const Planner& planner);
/// Maxima with their taps, and the gradient, by vectors along the NCHW rows that they halve.
Offer halving_pooling(const PoolProblem& problem, const Planner& planner);
Offer halving_gradient(const PoolBackwardProblem& problem, const Planner& planner);
/// The same for small NCHW planes at a stride of 1, in shared memory.
Offer unit_stride_pooling(const PoolProblem& problem, const Planner& planner);
Offer unit_stride_gradient(const PoolBackwardProblem& problem, const Planner& planner);
/// Maxima with their taps or indices, in any layout.
Offer argmax_pooling(const PoolProblem& problem, const Planner& planner);
/// A thread an output, with any strides, dilation, indices and taps.
Offer any_pooling(const PoolProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
