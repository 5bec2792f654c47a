#pragma once

// cuBLAS's trsm multiplies by the diagonal's reciprocals, which can overflow or underflow. It works
// in place, and only the device can see the diagonal. So a kernel before it saves the right-hand
// sides if the diagonal is extreme, and a kernel after it then solves again by substitution.

#include <functional>

#include "families/blas_triangular.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// Runs the vendor's trsm between those kernels, in panels of as many right-hand sides as the
/// workspace can save. `vendor_plan` gets one panel's problem, and the workspace that is left.
Offer guard_diagonal(const TriangularProblem& problem, const Planner& planner,
                     const std::function<Offer(const TriangularProblem&)>& vendor_plan);

}  // namespace gemmet::detail::cuda
