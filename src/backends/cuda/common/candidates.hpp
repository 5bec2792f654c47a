#pragma once

// The candidates and the rules' terms that GEMM and convolution share. A rule speaks of alignment,
// bytes and operations. Its numbers come from bench_candidates, on an H100, over random shapes.

#include "core/dtypes.hpp"
#include "families/conv.hpp"
#include "families/matmul.hpp"
#include "plan/planner.hpp"
#include "rewrites/unfuse.hpp"

namespace gemmet::detail::cuda {

/// One thread an output, with no vendor library and no workspace.
Offer naive(const MatmulProblem& problem, const Planner& planner);
Offer naive(const ConvProblem& problem, const Planner& planner);

/// The naive candidate's `least_seconds`.
template <class P>
double naive_seconds(const P& problem) {
  return operation_count(problem) / 1e10;
}

/// Runs the part of the epilogue that `Fuses` rejects as a separate kernel.
template <auto Fuses, class P>
Offer unfuse_for(const P& problem, const Planner& planner) {
  return unfuse(problem, planner, Fuses);
}

/// The same, for a candidate that pays only if the separate kernel needs no workspace.
template <auto Fuses, class P>
Offer unfuse_in_place(const P& problem, const Planner& planner) {
  if (!unfuses_in_place(problem, Fuses)) return refusal("more than a pass is missing");
  return unfuse(problem, planner, Fuses);
}

/// Only tensor-core kernels need 16-byte alignment.
inline bool uses_tensor_cores(DType input, Precision precision) {
  return is_16_bit_float(input) || (input == DType::f32 && precision == Precision::tf32);
}

}  // namespace gemmet::detail::cuda
