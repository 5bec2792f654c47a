#pragma once

// When each convolution candidate is tried in its turn. The thresholds come from bench_candidates,
// on an H100, over random shapes.

#include "families/conv.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

bool is_strided(const ConvProblem& problem);
/// Whether a channels-first 1x1 layer is faster as one GEMM on a channels-last copy than as a batch
/// of GEMMs. Each of those reads all the filters, and is slow if its planes are unaligned.
bool transposing_pays(const ConvProblem& problem);
/// A channels-last 1x1 layer with a ReLU and few channels, where they or the filters do not fill
/// whole 16-byte vectors. Of the engines that gemmet may use, cuDNN has only one that is fast
/// there.
bool is_thin_unaligned_layer(const ConvProblem& problem);

/// cuDNN's fused depthwise kernels take many times as long as its plain ones plus an epilogue pass.
bool unfusing_pays(const ConvProblem& problem, const DeviceTraits& device);
/// By the cost models, or because there are groups. cuDNN's tensor-core engines would spread NaN
/// between thin ones, and its first choice for wide ones takes up to seven times as long.
bool hopper_conv_pays(const ConvProblem& problem, const DeviceTraits& device);
/// The channels are too few, or too unaligned, for cuDNN to fill the tensor cores' k with.
bool implicit_gemm_pays(const ConvProblem& problem, const DeviceTraits& device);
/// The convolution is a GEMM that cuBLASLt runs at full speed.
bool matmul_pays(const ConvProblem& problem, const DeviceTraits& device);
/// Tensor cores could run the convolution, but not in its operands' present layouts.
bool padding_channels_pays(const ConvProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
