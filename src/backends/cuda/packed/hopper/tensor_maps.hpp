#pragma once

// The host's part of the wgmma kernel.

#include "backends/cuda/packed/hopper/params.hpp"

namespace gemmet::detail::cuda::packed {

bool suits_tma(const kernels::packed::Input& x);

/// All but the pointers and the tensor maps.
kernels::packed::WgmmaParams wgmma_params(const kernels::packed::Product& product,
                                          const kernels::packed::Grid& grid);
/// From the pointers that are bound already.
void encode_tensor_maps(kernels::packed::WgmmaParams& params, const PackedFormat& format);

}  // namespace gemmet::detail::cuda::packed
