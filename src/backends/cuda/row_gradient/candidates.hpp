#pragma once

#include "families/cross_entropy.hpp"
#include "families/norm_backward.hpp"
#include "families/softmax_backward.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_row_gradient_candidates(CandidateTable& table);

/// Contiguous rows that fit the registers of a block or a cluster, and are read once.
Offer pipelined_norm_backward(const RowNormBackwardProblem& problem, const Planner& planner);
/// Contiguous rows, on any number of blocks each, which read them twice.
Offer split_norm_backward(const RowNormBackwardProblem& problem, const Planner& planner);
/// Either, on copies of the operands whose rows are not contiguous.
Offer staged_norm_backward(const RowNormBackwardProblem& problem, const Planner& planner);
Offer any_norm_backward(const RowNormBackwardProblem& problem, const Planner& planner);

// In these four, `P` is SoftmaxBackwardProblem or CrossEntropyProblem.

/// Contiguous rows, which are read once and cached in shared memory.
template <class P>
Offer cached_gradient_rows(const P& problem, const Planner& planner);
/// Contiguous rows, on any number of blocks each, which read them twice.
template <class P>
Offer split_gradient_rows(const P& problem, const Planner& planner);
/// Short rows with any strides, staged through shared memory a tile at a time.
template <class P>
Offer staged_gradient_rows(const P& problem, const Planner& planner);
/// Rows with any strides, read in each of two passes.
template <class P>
Offer any_gradient_rows(const P& problem, const Planner& planner);

/// Rows of up to 256 elements with any strides, which are loaded one by one.
Offer short_softmax_backward(const SoftmaxBackwardProblem& problem, const Planner& planner);
/// On copies of the operands whose rows are not contiguous.
Offer staged_softmax_backward(const SoftmaxBackwardProblem& problem, const Planner& planner);
/// The forward pass, on the kernel of `split_gradient_rows`.
Offer split_softmax(const SoftmaxProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
