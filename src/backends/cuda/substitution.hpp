#pragma once

// cuBLAS's trsm works in place, and only the device can see the diagonal. So a kernel before it
// saves the sides if the diagonal is extreme, and one after it then solves again by division.

#include <functional>

#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

/// Runs the vendor's trsm between those kernels, on as many sides at a time as the workspace can
/// save. `vendor_plan` gets the problem with only those sides, and the workspace that is left.
Offer guard_diagonal(const Problem& problem, const Planner& planner,
                     const std::function<Offer(const Problem&)>& vendor_plan);

}  // namespace gemmet::detail::cuda
