#pragma once

// The tables in shared memory that spare the loads and the stores their divisions. An element of
// the im2col matrix lies at the sum of its pixel's Place and its k's.

#include "backends/cuda/conv/hopper/config.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

/// Unsigned, as an offset in the padding may wrap around.
__device__ __forceinline__ int dot(const unsigned (&index)[3], unsigned x, unsigned y, unsigned z) {
  return static_cast<int>((index[0] * x) + (index[1] * y) + (index[2] * z));
}

/// Sets `index` to that of the walk's element `at`, and returns its place.
__device__ __forceinline__ Place locate(const Walk& walk, const Bounds& bounds, int at,
                                        unsigned (&index)[3]) {
  const bool exists = at < walk.count;
  index[0] = walk.sizes[0].divmod(at);
  index[1] = walk.sizes[1].divmod(at);
  index[2] = at;
  const auto& [x, y, z] = walk.steps;
  return {dot(index, x.offset, y.offset, z.offset),
          exists ? dot(index, x.position, y.position, z.position) : bounds.outside};
}

/// Fills in `count` of the block's k blocks, from `first` on.
template <class Config>
__device__ __forceinline__ void tabulate_k(const Params& params, const Work& work, int first,
                                           int count) {
  constexpr unsigned block_k = Config::block_k;
  const unsigned end = min(first + count, work.k_blocks) * block_k;
#pragma unroll 1
  for (unsigned k = (first * block_k) + threadIdx.x; k < end; k += Config::threads) {
    unsigned index[3];
    Config::tables(work).k[k / block_k % (2 * k_table_blocks)][k % block_k] =
        locate(params.k, params.bounds, (work.first_k_block * block_k) + k, index);
  }
}

template <class Config>
__device__ __forceinline__ void tabulate_pixels(const Params& params, const Work& work) {
  // The last threads, as the first tabulate k.
  const int pixel = Config::threads - 1 - threadIdx.x;
  if (pixel >= Config::block_m) return;
  unsigned index[3];
  Place place = locate(params.pixels, params.bounds, work.first_pixel + pixel, index);
  place.offset += static_cast<unsigned>(params.x_origin) + (blockIdx.y * params.x_group_stride);
  Config::tables(work).pixels[pixel] = place;
  const auto& [x, y, z] = params.pixel_strides;
  Config::tables(work).pixel_parts[pixel] = {dot(index, x.out, y.out, z.out),
                                             dot(index, x.residual, y.residual, z.residual), 0};
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
