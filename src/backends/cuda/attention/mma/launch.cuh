#pragma once

#include "backends/cuda/attention/mma/params.hpp"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/common/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {

/// Of `Kernel`, and then of its splits' merge. Null if the kernel cannot have its shared memory.
template <void (*Kernel)(Params), DType Type>
Launcher<Params> launcher_of() {
  if (!allow_shared_memory(Kernel, opt_in_shared_bytes())) return nullptr;
  return [](const Params& params, const Target& target, cudaStream_t stream) {
    const int cluster = params.merges_in_cluster ? static_cast<int>(params.splits.value) : 1;
    const cudaError_t status = launch_clusters(Kernel, params.blocks, 32 * params.warps, cluster,
                                               params.shared_bytes, target, stream, params);
    return status == cudaSuccess ? launch_merge(Type, params, target, stream) : status;
  };
}

/// `Kernels::of<T, Size>` is a kernel.
template <class Kernels, int Size>
Launcher<Params> launcher_among(DType dtype) {
  if (dtype == DType::f16) return launcher_of<Kernels::template of<__half, Size>, DType::f16>();
  return launcher_of<Kernels::template of<__nv_bfloat16, Size>, DType::bf16>();
}

template <class Kernels>
Launcher<Params> launcher_among(DType dtype, int size) {
  if (size == 64) return launcher_among<Kernels, 64>(dtype);
  return size == 128 ? launcher_among<Kernels, 128>(dtype) : launcher_among<Kernels, 256>(dtype);
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
