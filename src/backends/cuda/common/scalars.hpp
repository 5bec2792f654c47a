#pragma once

// alpha and beta in device memory, for cuBLAS's device pointer mode.

#include "backends/cuda/common/epilogue.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Writes alpha and beta to `destination`, as two elements of f32, f64, c64 or c128.
cudaError_t store_scalars(const Factor& alpha, const Factor& beta, void* destination, DType dtype,
                          const Target& target, cudaStream_t stream);

/// The commonest scalars, which need no kernel to write them.
struct UnitScalars {
  const float* one = nullptr;
  const float* minus_one = nullptr;
};
/// Of the current device.
cudaError_t find_unit_scalars(UnitScalars& units);

}  // namespace gemmet::detail::cuda::kernels
