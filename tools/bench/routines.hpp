#pragma once

// Running and checking a list's BLAS routines.

#include "bench/rig.hpp"
#include "reference/reference.hpp"

namespace gemmet::tools {

/// The alpha of every routine that has one. Values keep their size when a call is repeated.
inline constexpr double routine_alpha = -1;

void run(Context& ctx, const Routine& routine, const Operands& operands);
reference::Expected expect(const Routine& routine, const Operands& on_host, const Dims& index);

/// The routine's BLAS name, called in OpenBLAS.
Baseline openblas_routine(const Workload& workload);

}  // namespace gemmet::tools
