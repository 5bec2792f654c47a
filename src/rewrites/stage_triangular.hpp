#pragma once

#include "plan/planner.hpp"

namespace gemmet::detail {

/// Copies the operands of syrk or trsm that BLAS cannot take. Only the triangle in use is touched.
Offer stage_triangular(const Problem& problem, const Planner& planner);

}  // namespace gemmet::detail
