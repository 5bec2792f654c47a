#pragma once

// The main loop for strict f32, on CUDA cores. A lane computes the accumulators that MMAs would
// give it, so all else in the kernel is shared.

#include "backends/cuda/conv/grouped/mainloop.cuh"

namespace gemmet::detail::cuda::kernels::grouped {

__device__ __forceinline__ float2 load_pair(unsigned shared) {
  float2 pair;
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
               : "=f"(pair.x), "=f"(pair.y)
               : "r"(shared)
               : "memory");
  return pair;
}

template <int Groups, int GroupTiles, int RowTiles>
__device__ __forceinline__ void multiply_strictly(const Params& params, const Slice& slice,
                                                  const Sources<RowTiles>& sources, unsigned patch,
                                                  Accumulators<RowTiles>& accumulators) {
  // Other lanes have the addresses of this one's pixels and filters.
  const int lane = unhoisted_thread_index() % 32;
  int windows[2 * RowTiles];
#pragma unroll
  for (int i = 0; i < 2 * RowTiles; ++i) {
    windows[i] = __shfl_sync(~0U, sources.windows[i / 2], (lane / 4) + (8 * (i % 2)));
  }
  unsigned filters[2 * Groups * GroupTiles];
#pragma unroll
  for (int i = 0; i < 2 * Groups * GroupTiles; ++i) {
    filters[i] = __shfl_sync(~0U, sources.filters[i / 2], (2 * (lane % 4)) + (i % 2));
  }
  const int* const table =
      reinterpret_cast<const int*>(dynamic_shared() + params.shared.tap_offsets);
  int next = table[0];
#pragma unroll 1
  for (int k = 0; k < params.k_vectors; ++k) {
    const unsigned window = patch + __shfl_sync(~0U, next, 0);
    next = table[k + 1];
#pragma unroll
    for (int step = 0; step < 2 * Groups; ++step) {
      const int group = step / 2;
      const int half = 8 * (step % 2);
      const unsigned start = window + (group == 0 ? 0 : group_offset(params, slice, group));
      float2 a[2 * RowTiles];
#pragma unroll
      for (int i = 0; i < 2 * RowTiles; ++i) a[i] = load_pair(start + windows[i] + half);
#pragma unroll
      for (int own = 0; own < 2 * GroupTiles; ++own) {
        const int column = (2 * group * GroupTiles) + own;
        const float2 b = load_pair(filters[column] + (16 * k) + half);
#pragma unroll
        for (int i = 0; i < 2 * RowTiles; ++i) {
          float& sum = accumulators[i / 2][column / 2][(2 * (i % 2)) + (column % 2)];
          sum = fmaf(a[i].y, b.y, fmaf(a[i].x, b.x, sum));
        }
      }
    }
  }
}

}  // namespace gemmet::detail::cuda::kernels::grouped
