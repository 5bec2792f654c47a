#include "backends/cuda/attention/redo.cuh"
#include "backends/cuda/attention/redo.hpp"
#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// A thread reads one row of out, and its warp redoes it.
template <class T>
__global__ void __launch_bounds__(block_threads)
    redo_rows(const __grid_constant__ AttentionParams params, std::int64_t rows) {
  pdl_wait_and_trigger();
  const std::int64_t heads = params.key_heads * params.group.value;
  const std::int64_t row = global_thread_index();
  const std::int64_t query = row % params.queries;
  const std::int64_t head = row / params.queries % heads;
  const std::int64_t sequence = row / params.queries / heads;
  const auto* const vectors =
      reinterpret_cast<const Chunk<T, 8>*>(row_of<const T>(params.out, sequence, head, query));
  float check = 0;
#pragma unroll 4
  for (int i = 0; i < (row < rows ? params.value_size / 8 : 0); ++i) {
    const Chunk<T, 8> vector = vectors[i];
    for (const T value : vector.values) check = fmaf(static_cast<float>(value), 0, check);
  }
  __syncwarp();
  for (unsigned lanes = __ballot_sync(~0U, check != 0); lanes != 0; lanes &= lanes - 1) {
    const auto its = [&](std::int64_t own) { return __shfl_sync(~0U, own, __ffs(lanes) - 1); };
    redo_query_inline<T>(params, its(sequence), its(head), its(query));
  }
}

template <class T>
cudaError_t launch_redo(const AttentionParams& params, const Target& target, cudaStream_t stream) {
  const std::int64_t rows =
      params.sequences * params.key_heads * params.group.value * params.queries;
  return launch(redo_rows<T>, grid_for_threads(rows), 0, target, stream, params, rows);
}

}  // namespace

Launcher<AttentionParams> redo_launcher(DType dtype) {
  return dtype == DType::f16 ? launch_redo<__half> : launch_redo<__nv_bfloat16>;
}

}  // namespace gemmet::detail::cuda::kernels
