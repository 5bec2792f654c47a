#pragma once

// Which Hopper attention kernel runs a problem, and how its work is dealt out.

#include <string>
#include <vector>

#include "backends/cuda/attention/hopper/params.hpp"
#include "families/attention.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

struct HopperAttentionTiling {
  /// An index of `kernel_shapes`.
  int shape = 0;
  kernels::hopper_attention::Policy policy;
  /// By the cost model.
  double microseconds = 0;

  std::string name() const;
};

/// The best first. The head sizes fit some kernel.
std::vector<HopperAttentionTiling> hopper_attention_tilings(const AttentionProblem& problem,
                                                            const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
