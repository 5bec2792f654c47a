#pragma once

// What a block's threads agree on: its share of the weights, and its barrier.

#include "backends/cuda/gemm/streamed/params.hpp"
#include "backends/cuda/sm90/barriers.cuh"

namespace gemmet::detail::cuda::kernels::streamed {

/// For the threads that multiply, and so not the warp that prefetches.
__device__ __forceinline__ void sync_workers() { sm90::NamedBarrier<block_threads>{1}.sync(); }

struct Share {
  __device__ __forceinline__ explicit Share(const Params& params)
      : split(blockIdx.x & ((1 << params.splits_log) - 1)),
        first_tile(blockIdx.x >> params.splits_log),
        first_k(split * params.tile_steps * params.step_k()),
        steps((params.tiles - first_tile + params.clusters - 1) / params.clusters *
              params.tile_steps) {}

  int split;
  /// The next ones are `clusters` apart, so that the grid reads one moving window of memory.
  int first_tile;
  int first_k;
  /// Over all its tiles.
  int steps;
};

/// With a gate, each warp has 8 lines of the first matrix and then the same 8 of the second.
__device__ __forceinline__ int line_of(const Params& params, int output) {
  return params.is_gated ? output + (output & ~7) : output;
}

/// Where a line of a tile starts, or null if the tile has no such output.
__device__ __forceinline__ const char* weights_of(const Params& params, int tile, int line) {
  const int own = params.is_gated ? (line / 16 * 8) + (line % 8) : line;
  const int output = (tile * params.tile_outputs.size()) + own;
  if (own >= params.tile_outputs.size() || output >= params.outputs) return nullptr;
  const bool is_second = params.is_gated && (line & 8) != 0;
  return static_cast<const char*>(is_second ? params.second.data : params.first.data) +
         (output * (is_second ? params.second.pitch : params.first.pitch));
}

}  // namespace gemmet::detail::cuda::kernels::streamed
