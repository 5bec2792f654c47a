#pragma once

#include "families/elementwise.hpp"
#include "plan/candidates.hpp"

namespace gemmet::detail::cuda {

void add_elementwise_candidates(CandidateTable& table);

/// The general kernel, for any strides and alignment. It copies only within a dtype.
Offer elementwise(const CopyProblem& problem, const Planner& planner);
Offer elementwise(const FillProblem& problem, const Planner& planner);
Offer elementwise(const EpilogueProblem& problem, const Planner& planner);
Offer elementwise(const ActivateProblem& problem, const Planner& planner);
/// A contiguous copy by the driver, which needs none of gemmet's kernels.
Offer driver_copy(const CopyProblem& problem, const Planner& planner);

/// Fast paths for contiguous, aligned operands.
Offer contiguous_copy(const CopyProblem& problem, const Planner& planner);
Offer contiguous_fill(const FillProblem& problem, const Planner& planner);
Offer contiguous_activation(const ActivateProblem& problem, const Planner& planner);
/// Copies a matrix into one with aligned rows, and pads it with zeros.
Offer realign(const CopyProblem& problem, const Planner& planner);
/// Transposes aligned 16-bit elements in registers, 8x8 a thread.
Offer transpose_8x8(const CopyProblem& problem, const Planner& planner);
/// Transposes dense, short rows of any length to or from long, aligned ones.
Offer transpose_strips(const CopyProblem& problem, const Planner& planner);

/// Copies that may convert: transposing by tiles, along out's rows, or an element a thread.
Offer convert_tiles(const CopyProblem& problem, const Planner& planner);
Offer convert_rows(const CopyProblem& problem, const Planner& planner);
Offer convert_elements(const CopyProblem& problem, const Planner& planner);

}  // namespace gemmet::detail::cuda
