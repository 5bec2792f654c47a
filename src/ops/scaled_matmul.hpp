#pragma once

// The checks that are particular to GEMMs of FP8 and i8.

#include "families/matmul.hpp"

namespace gemmet::detail {

void check_scaled_dtypes(const MatmulProblem& problem);
/// Checks a_scale and b_scale, and gives them out's shape.
void broadcast_scales(MatmulProblem& problem);

}  // namespace gemmet::detail
