#pragma once

// How a reduction is cut into blocks.

#include "backends/common/reduce_loops.hpp"
#include "backends/cuda/reduce/params.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// All of a kernel's parameters that its tiling does not decide. The span counts from `x`.
kernels::over_axes::ReduceParams reduce_params(const ReduceProblem& problem,
                                               const ReduceLoops& loops,
                                               kernels::over_axes::Kernel kernel);

// Each of these completes the parameters of its kernels, with one split.
void tile_rows(kernels::over_axes::ReduceParams& params, const ReduceProblem& problem,
               const DeviceTraits& device);
void tile_columns(kernels::over_axes::ReduceParams& params, DType dtype,
                  const DeviceTraits& device);
/// False if x is not a series of slabs that lie close together and fit a tile.
bool tile_slabs(kernels::over_axes::ReduceParams& params, DType dtype, const DeviceTraits& device);

/// Splits each output's work among up to `most` blocks, if that fills the card better.
void split_work(kernels::over_axes::ReduceParams& params, std::int64_t most,
                const DeviceTraits& device);

/// For Kernel::general on one line an output. The lanes and the splits follow from its length
/// alone.
void tile_in_order(kernels::over_axes::ReduceParams& params, DType dtype);

}  // namespace gemmet::detail::cuda
