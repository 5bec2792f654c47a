#pragma once

// When each GEMM candidate is tried in its turn. The numbers in these rules come from
// bench_candidates, on an H100, over random shapes.

#include "families/matmul.hpp"
#include "plan/device_traits.hpp"

namespace gemmet::detail::cuda {

/// k is 1, and out is not so large that cuBLAS reaches the memory bandwidth too.
bool outer_product_pays(const MatmulProblem& problem, const DeviceTraits& device);
/// The matrices are so small or skinny that cuBLAS's tiles would be mostly padding, and there are
/// enough bytes to repay the staging. These two are in small/rules.cpp.
bool small_matmul_pays(const MatmulProblem& problem, const DeviceTraits& device);
bool small_split_k_pays(const MatmulProblem& problem, const DeviceTraits& device);
/// The batch has no single stride, and a call for each part costs less than copying it to one.
bool splitting_batch_pays(const MatmulProblem& problem, const DeviceTraits& device);
/// Reading the matrix is nearly all of the work, and it has enough outputs to fill every SM.
bool few_rows_pay(const MatmulProblem& problem, const DeviceTraits& device);
/// The GEMM is unaligned, is f32_split, or has an epilogue that cuBLASLt cannot fuse, and the
/// Hopper kernel beats both cuBLASLt and padding.
bool hopper_pays(const MatmulProblem& problem, const DeviceTraits& device);
/// All but skinny GEMMs of i8 or with row-wise scales, for which cuBLASLt has no narrow tile.
bool scaled_cublaslt_pays(const MatmulProblem& problem, const DeviceTraits& device);
/// The GEMM is unaligned, and cuBLAS would lose more time to that than the copies take.
bool padding_pays(const MatmulProblem& problem, const DeviceTraits& device);
/// cuBLAS cannot address some operand.
bool matmul_needs_staging(const MatmulProblem& problem, const DeviceTraits& device);
/// By the convolutions' cost models, which were fitted to such products as 1x1 layers.
bool as_conv_pays(const MatmulProblem& problem, const DeviceTraits& device);

}  // namespace gemmet::detail::cuda
