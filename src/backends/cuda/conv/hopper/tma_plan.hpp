#pragma once

// The host's side of the Hopper convolution that loads by TMA.

#include <optional>

#include "backends/cuda/conv/hopper/tiling.hpp"
#include "plan/planner.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda {

/// Whether an image or a filter has contiguous channels, and strides that a tensor map can hold.
bool suits_tma(const Operand& input);
/// Whether TMA's im2col mode can load x's windows.
bool has_im2col_map(const ConvProblem& problem);
vendor::cuda::Im2colArray im2col_array(const ConvProblem& problem, int box_pixels);
kernels::hopper_conv::TmaAxis tma_axis(const WindowAxis& axis);

/// The k blocks of a filter, if TMA can load x and w.
std::optional<int> tma_k_blocks(const ConvProblem& problem);

/// Whether w is TF32 that TMA can load as a matrix, with a row for each filter. TMA rounds it, so
/// that wgmma can read it. 16-bit filters are gathered as fast.
bool tma_loads_filters(const kernels::hopper_conv::Params& params);

/// For a tiling in which TMA loads an input.
Offer offer_tma_conv(const ConvProblem& problem, const HopperConvTiling& tiling,
                     const Planner& planner);

}  // namespace gemmet::detail::cuda
