#pragma once

#include "families/blas_triangular.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail {

/// Copies the operands of syrk or trsm that BLAS cannot take. Only the triangle in use is touched.
Offer stage_triangular(const TriangularProblem& problem, const Planner& planner);

}  // namespace gemmet::detail
