#include "backends/cuda/attention/redo.cuh"
#include "backends/cuda/attention/redo.hpp"
#include "backends/cuda/common/chunks.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Calls `use(magnitude)` for each element.
template <class T, class Use>
__device__ __forceinline__ void for_each_in_row(const T* row, std::int64_t size, const Use& use) {
#pragma unroll 4
  for (int i = 0; i < size / 8; ++i) {
    const Chunk<T, 8> vector = reinterpret_cast<const Chunk<T, 8>*>(row)[i];
    for (const T value : vector.values) use(fabsf(static_cast<float>(value)));
  }
}

/// A block takes one part of a head, and a thread a key at a time.
template <class T>
__global__ void __launch_bounds__(block_threads)
    find_largest_keys(const __grid_constant__ RedoParams params) {
  __shared__ float of_warps[block_threads / 32];
  pdl_wait_and_trigger();
  const std::int64_t head = blockIdx.x / params.key_parts;
  float largest = 0;
  for (std::int64_t key = (blockIdx.x % params.key_parts * block_threads) + threadIdx.x;
       key < params.keys; key += params.key_parts * block_threads) {
    for_each_in_row(
        row_of<const T>(params.k, head / params.key_heads, head % params.key_heads, key),
        params.head_size, [&](float size) { largest = fmaxf(largest, size); });
  }
  // Magnitudes are in the order of their bits.
  largest = __uint_as_float(__reduce_max_sync(~0U, __float_as_uint(largest)));
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = largest;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (const float other : of_warps) largest = fmaxf(largest, other);
  params.largest_keys[blockIdx.x] = largest;
}

/// A score that overflows to minus infinity leaves no trace in out, so q and k bound the scores.
template <class T>
__device__ __forceinline__ bool needs_redo(const RedoParams& params, QueryPlace at) {
  float check = 0;
  for_each_in_row(row_of<const T>(params.out, at.sequence, at.head, at.query), params.value_size,
                  [&](float size) { check = fmaf(size, 0, check); });
  float of_query = 0;
  for_each_in_row(row_of<const T>(params.q, at.sequence, at.head, at.query), params.head_size,
                  [&](float size) { of_query += size; });
  const float* const parts =
      params.largest_keys +
      (((at.sequence * params.key_heads) + (at.head / params.group.value)) * params.key_parts);
  float of_keys = 0;
  for (int part = 0; part < params.key_parts; ++part) of_keys = fmaxf(of_keys, parts[part]);
  const float bound = of_query * of_keys;
  return check != 0 ||
         !(bound < 0x1p126F && bound * static_cast<float>(params.scale) < largest_fused_offset);
}

/// A thread checks one query, and its warp redoes it.
template <class T>
__global__ void __launch_bounds__(block_threads)
    redo_rows(const __grid_constant__ RedoParams params, std::int64_t rows) {
  pdl_wait_and_trigger();
  const std::int64_t heads = params.key_heads * params.group.value;
  const std::int64_t row = global_thread_index();
  const QueryPlace at{row / params.queries / heads, row / params.queries % heads,
                      row % params.queries};
  redo_failed<T>(params, row < rows && needs_redo<T>(params, at), at, {0, params.value_size});
}

template <class T>
cudaError_t launch_redo(const RedoParams& params, const Target& target, cudaStream_t stream) {
  const std::int64_t key_heads = params.sequences * params.key_heads;
  const cudaError_t status = launch(find_largest_keys<T>, grid_for(key_heads * params.key_parts), 0,
                                    target, stream, params);
  if (status != cudaSuccess) return status;
  const std::int64_t rows = key_heads * params.group.value * params.queries;
  return launch(redo_rows<T>, grid_for_threads(rows), 0, target, stream, params, rows);
}

}  // namespace

Launcher<RedoParams> redo_launcher(DType dtype) {
  return dtype == DType::f16 ? launch_redo<__half> : launch_redo<__nv_bfloat16>;
}

}  // namespace gemmet::detail::cuda::kernels
