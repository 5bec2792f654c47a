#pragma once

// When each row of the table is tried in its turn. A rule speaks of alignment, bytes and
// operations. Its numbers come from bench_candidates, on an H100, over randomly drawn shapes.

#include "core/dtypes.hpp"
#include "plan/backend.hpp"

namespace gemmet::detail::cuda {

/// Only tensor cores' kernels depend on whole 16-byte vectors.
inline bool uses_tensor_cores(const Problem& problem) {
  return is_16_bit_float(problem.a.dtype) ||
         (problem.a.dtype == DType::f32 && problem.precision == Precision::tf32);
}

/// Each sum has one term. For many outputs cuBLAS is at the memory's speed already.
bool outer_product_pays(const Problem& problem, const DeviceTraits& device);
/// The batch has no single stride, and a call for each part costs less than copying it to one.
bool splitting_batch_pays(const Problem& problem, const DeviceTraits& device);
/// Reading the matrix is nearly all of the work, and it has outputs enough for every
/// multiprocessor.
bool few_rows_pay(const Problem& problem, const DeviceTraits& device);
/// The product is ragged or f32_split, and the Hopper kernel beats both the vendor and padding.
bool hopper_pays(const Problem& problem, const DeviceTraits& device);
/// All but a product of few rows that has i8 or a scale a line, for which cuBLASLt has no narrow
/// tile.
bool scaled_cublaslt_pays(const Problem& problem, const DeviceTraits& device);
/// The product is ragged, and cuBLAS would lose more time to that than the copies take.
bool padding_pays(const Problem& problem, const DeviceTraits& device);
/// cuBLAS cannot address some operand.
bool matmul_needs_staging(const Problem& problem, const DeviceTraits& device);

/// A channels-last 1x1 layer with a ReLU and few channels, where they or the filters are ragged.
/// Of the engines that gemmet may use, cuDNN has only one that is fast there.
bool is_thin_ragged_layer(const Problem& problem);

bool is_huge(const Problem& problem, const DeviceTraits& device);
/// cuDNN's own depthwise kernels are the faster only on large images with nothing to fuse.
bool own_depthwise_pays(const Problem& problem, const DeviceTraits& device);
/// Groups that cuDNN's tensor-core engines would mix.
bool has_thin_groups(const Problem& problem);
/// 16-bit groups too thin for the grouped kernel, or a depthwise layer with terms to add.
bool direct_conv_pays(const Problem& problem, const DeviceTraits& device);
/// cuDNN's fused depthwise kernels take many times as long as its plain ones and a pass.
bool unfusing_pays(const Problem& problem, const DeviceTraits& device);
/// The channels are too few or too odd for cuDNN to fill its tensor cores with.
bool folding_pays(const Problem& problem, const DeviceTraits& device);
/// The convolution is a product that cuBLASLt runs at full speed.
bool matmul_pays(const Problem& problem, const DeviceTraits& device);
/// Tensor cores could run the convolution, but not on its operands as they lie.
bool padding_channels_pays(const Problem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
