#pragma once

// How long the kernels take. The constants are least-squares fits to times on an H100.

#include "backends/cuda/packed/lowering.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda::packed {

/// How many blocks run at once, one to an SM. Larger clusters leave some SMs of each GPC over.
int resident_blocks(const DeviceTraits& device, int splits);

double mma_seconds(const Lowered& product, const kernels::packed::MmaParams& params,
                   const DeviceTraits& device);
double wgmma_seconds(const Lowered& product, const kernels::packed::WgmmaShape& shape,
                     const kernels::packed::Grid& grid, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda::packed
