#pragma once

// The ways that the CPU runs a problem. Each is in the file of its name.

#include <span>

#include "plan/planner.hpp"

namespace gemmet::detail::cpu {

std::span<const Candidate> candidate_table();

/// Copies, fills, activations and epilogues.
Offer elementwise(const Problem& problem, const Planner& planner);
Offer contiguous_activation(const Problem& problem, const Planner& planner);
Offer transposing_copy(const Problem& problem, const Planner& planner);

Offer pool_along_channels(const Problem& problem, const Planner& planner);
Offer pool_along_rows(const Problem& problem, const Planner& planner);
/// By vectors of channels: where they lie, or turned out of small planes.
Offer pool_by_vectors(const Problem& problem, const Planner& planner);
Offer pool_small_planes(const Problem& problem, const Planner& planner);
/// Softmax and the row norms.
Offer rows(const Problem& problem, const Planner& planner);
/// Softmax with no mask, of many rows side by side.
Offer across_rows(const Problem& problem, const Planner& planner);
Offer batch_norm(const Problem& problem, const Planner& planner);

/// A product that OpenBLAS takes as it lies.
Offer blas_matmul(const Problem& problem, const Planner& planner);
bool blas_takes(const Problem& problem);

/// The same with one term in each sum, such as ger's.
Offer outer_product(const Problem& problem, const Planner& planner);

/// Any product, by tiles that are packed into the accumulator's dtype.
Offer tiled_matmul(const Problem& problem, const Planner& planner);

/// Any convolution, by tiles of unfolded windows.
Offer tiled_conv(const Problem& problem, const Planner& planner);

/// A convolution, with its bias, on a oneDNN kernel.
Offer onednn_conv(const Problem& problem, const Planner& planner);
/// The same, and one pass for the rest of the epilogue.
Offer onednn_conv_unfused(const Problem& problem, const Planner& planner);

/// Level 1.
Offer reduction(const Problem& problem, const Planner& planner);
Offer vector_update(const Problem& problem, const Planner& planner);

/// syrk and trsm, on OpenBLAS.
Offer blas_triangular(const Problem& problem, const Planner& planner);
Offer copy_triangle(const Problem& problem, const Planner& planner);

/// Any product or convolution, a line of outputs at a time, with no scratch.
Offer loops(const Problem& problem, const Planner& planner);

}  // namespace gemmet::detail::cpu
