#include "backends/cuda/attention/redo.cuh"
#include "backends/cuda/attention/redo.hpp"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// For a whole warp.
template <class T>
__device__ __forceinline__ bool row_is_finite(const AttentionParams& params, const T* row) {
  bool is_finite = true;
  for (std::int64_t column = threadIdx.x % 32; column < params.value_size; column += 32) {
    is_finite &= isfinite(static_cast<float>(row[column * params.out.column]));
  }
  return __all_sync(~0U, is_finite);
}

/// A block a head.
template <class T>
__global__ void __launch_bounds__(block_threads)
    redo_causal(const __grid_constant__ AttentionParams params) {
  pdl_wait_and_trigger();
  const std::int64_t heads = params.key_heads * params.group.value;
  for (std::int64_t block = blockIdx.x; block < params.sequences * heads; block += gridDim.x) {
    const std::int64_t sequence = block / heads;
    const std::int64_t head = block % heads;
    const auto is_finite = [&](std::int64_t query) {
      return row_is_finite(params, row_of<const T>(params.out, sequence, head, query));
    };
    if (__syncthreads_and(is_finite(params.queries - 1))) continue;
    for (std::int64_t query = threadIdx.x / 32; query < params.queries;
         query += block_threads / 32) {
      if (!is_finite(query)) redo_query<T>(params, sequence, head, query);
    }
  }
}

template <class T>
cudaError_t launch_redo_causal(const AttentionParams& params, const Target& target,
                               cudaStream_t stream) {
  return launch(redo_causal<T>, grid_for(params.sequences * params.key_heads * params.group.value),
                0, target, stream, params);
}

}  // namespace

Launcher<AttentionParams> redo_causal_launcher(DType dtype) {
  return dtype == DType::f16 ? launch_redo_causal<__half> : launch_redo_causal<__nv_bfloat16>;
}

}  // namespace gemmet::detail::cuda::kernels
