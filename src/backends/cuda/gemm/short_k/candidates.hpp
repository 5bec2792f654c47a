#pragma once

// The kernel for a tall a and a b that fits shared memory, in 16 bits or TF32. Its variants are
// tilings. `P` is MatmulProblem, or ConvProblem for a channels-last 1x1 layer.

#include "families/conv.hpp"
#include "families/matmul.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::cuda {

template <class P>
Offer short_k(const P& problem, const Planner& planner);
template <class P>
std::vector<std::string> short_k_variants(const P& problem, const Planner& planner);
template <class P>
bool short_k_pays(const P& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
