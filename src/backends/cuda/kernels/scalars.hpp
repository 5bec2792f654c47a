#pragma once

// alpha and beta in device memory, for a vendor to read there.

#include "backends/cuda/kernels/formula.hpp"
#include "backends/cuda/kernels/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// Writes the formula's alpha and beta to its out, as two elements of f32, f64, c64 or c128.
cudaError_t store_scalars(const Formula& formula, DType dtype, const Target& target,
                          cudaStream_t stream);

/// The commonest scalars, which need no kernel to write them.
struct UnitScalars {
  const float* one = nullptr;
  const float* minus_one = nullptr;
};
/// Of the current device.
cudaError_t find_unit_scalars(UnitScalars& units);

}  // namespace gemmet::detail::cuda::kernels
