#pragma once

// Chooses tiles and steps for the kernels for small and skinny matrices.

#include <vector>

#include "backends/cuda/gemm/small/steps.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// The likely fastest comes first. There are none for a problem that is too wide.
std::vector<SmallTiling> small_matmul_tilings(const MatmulProblem& problem,
                                              const DeviceTraits& device);
std::vector<SmallTiling> small_split_k_tilings(const MatmulProblem& problem,
                                               const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
