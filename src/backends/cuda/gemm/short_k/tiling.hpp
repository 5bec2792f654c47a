#pragma once

#include <string>
#include <vector>

#include "backends/cuda/gemm/short_k/params.hpp"
#include "families/matmul.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

struct ShortKTiling {
  /// Such as "64x3w2b4": a tile's rows, the stages, the rows of warps, and the blocks of an SM.
  std::string name() const;

  kernels::short_k::Params params;
  int blocks_per_sm = 1;
  double cost = 0;
};

/// Those of a, out and an addend.
double bytes_moved(const kernels::short_k::Params& params);

/// The likely fastest first. There are none unless a and out are single row-major
/// matrices that start aligned, with rows that are whole vectors or lie end to end.
std::vector<ShortKTiling> short_k_tilings(const MatmulProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
