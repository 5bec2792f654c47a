#pragma once

#include "plan/candidates.hpp"

namespace gemmet::detail::rocm {

/// Every candidate is built of rocBLAS's routines and HIP's copies. gemmet has no AMD kernels.
CandidateTable candidate_table();

}  // namespace gemmet::detail::rocm
