#pragma once

// On Hopper, up to 64 rows by 16-bit weights that are contiguous along k, with any epilogue. P is
// MatmulProblem or FusedMatmulProblem. The variants are splits of k and depths of the pipeline.

#include <string>
#include <vector>

#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

template <class P>
Offer streamed(const P& problem, const Planner& planner);
template <class P>
std::vector<std::string> streamed_variants(const P& problem, const Planner& planner);
template <class P>
bool streamed_pays(const P& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
