#pragma once

// The candidates for an inner axis, which pick from planes in shared memory.

#include "families/indexing.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda::indexing {

Offer staged(const IndexingProblem& problem, const Planner& planner);
bool staging_pays(const IndexingProblem& problem, const DeviceTraits& device);
Offer long_planes(const IndexingProblem& problem, const Planner& planner);
bool long_planes_pay(const IndexingProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda::indexing
