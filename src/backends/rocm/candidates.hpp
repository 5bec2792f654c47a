#pragma once

// Every way to run something on an AMD GPU. All are built of rocBLAS's routines and HIP's copies.

#include "plan/planner.hpp"

namespace gemmet::detail::rocm {

std::span<const Candidate> candidate_table();

bool is_contiguous(const Problem& problem, const DeviceTraits& device);
/// HIP's copy of contiguous lines, which may be of one element.
Offer copy_by_lines(const Problem& problem, const Planner& planner);
/// Copies what is not repeated, and then doubles that within out.
Offer copy_by_doubling(const Problem& problem, const Planner& planner);
Offer conjugating_copy(const Problem& problem, const Planner& planner);
Offer fill_by_copying(const Problem& problem, const Planner& planner);
Offer copy_triangle(const Problem& problem, const Planner& planner);

/// Whether a product's terms are at most the one addend of rocBLAS's own call.
bool rocblas_fuses(const Problem& problem);
Offer rocblas_gemm(const Problem& problem, const Planner& planner);
std::vector<std::string> rocblas_solutions(const Problem& problem, const Planner& planner);
Offer rocblas_gemv(const Problem& problem, const Planner& planner);
Offer rocblas_ger(const Problem& problem, const Planner& planner);
Offer rocblas_triangular(const Problem& problem, const Planner& planner);

Offer epilogue_by_passes(const Problem& problem, const Planner& planner);
/// Sums the bias and the residual in scratch, before the product.
Offer gather_terms(const Problem& problem, const Planner& planner);
/// Stages a 16-bit out in its own dtype, as rocBLAS cannot round a wider one.
Offer stage_out(const Problem& problem, const Planner& planner);
/// Stages matrices whose lines are too far apart for a release with no 64-bit calls.
Offer compact(const Problem& problem, const Planner& planner);
Offer read_scalars(const Problem& problem, const Planner& planner);

Offer update_vector(const Problem& problem, const Planner& planner);
Offer axpy_in_two_passes(const Problem& problem, const Planner& planner);
Offer rocblas_reduction(const Problem& problem, const Planner& planner);
Offer stage_reduction(const Problem& problem, const Planner& planner);

}  // namespace gemmet::detail::rocm
