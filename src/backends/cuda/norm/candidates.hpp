#pragma once

#include "families/batch_norm.hpp"
#include "families/norm.hpp"
#include "families/softmax.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_norm_candidates(CandidateTable& table);

// In these five, `P` is SoftmaxProblem, or a RowNormProblem that is not fused.

/// Contiguous rows of up to 256 elements, which are loaded one by one.
template <class P>
Offer short_rows(const P& problem, const Planner& planner);
/// Contiguous rows of up to 16 KiB, which stay in registers.
template <class P>
Offer register_rows(const P& problem, const Planner& planner);
/// Contiguous rows, which are read once and cached in shared memory.
template <class P>
Offer contiguous_rows(const P& problem, const Planner& planner);
/// Short or column-major rows, staged through shared memory a tile at a time.
template <class P>
Offer staged_rows(const P& problem, const Planner& planner);
/// Rows with any strides, read once in each of three passes.
template <class P>
Offer any_rows(const P& problem, const Planner& planner);

/// Contiguous rows of up to 16384 elements, which stay in registers.
Offer fused_register_rows(const RowNormProblem& problem, const Planner& planner);
Offer fused_any_rows(const RowNormProblem& problem, const Planner& planner);

/// On copies of the operands whose rows are not contiguous.
Offer staged_softmax(const SoftmaxProblem& problem, const Planner& planner);

// These two take norms that are fused or not.

/// Contiguous rows, on any number of blocks each, which read them twice.
Offer split_norm(const RowNormProblem& problem, const Planner& planner);
/// On copies of the operands whose rows are not contiguous.
Offer staged_norm(const RowNormProblem& problem, const Planner& planner);

// These two are batch-invariant. A row's threads follow from its length alone.

Offer ordered_softmax(const SoftmaxProblem& problem, const Planner& planner);
/// One of the fused kernels, chosen by the dtype and the length. It stages what that cannot read.
Offer ordered_norm(const RowNormProblem& problem, const Planner& planner);

/// By vectors where the layout allows.
Offer batch_norm(const BatchNormProblem& problem, const Planner& planner);
Offer batch_norm_by_elements(const BatchNormProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
