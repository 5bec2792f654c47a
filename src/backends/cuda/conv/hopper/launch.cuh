#pragma once

// Launchers for a kernel template, by tile.

#include <utility>

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/shared_memory.cuh"
#include "backends/cuda/conv/hopper/config.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

template <class P, void (*Kernel)(P), int TileIndex>
cudaError_t launch_tiles(const P& all, const Target& target, cudaStream_t stream) {
  const Params& params = common_part(all);
  const auto splits = static_cast<int>(params.splits.value);
  const dim3 grid(params.pixel_tiles * params.filter_tiles.value * splits, params.groups);
  return launch_clusters(Kernel, grid, tiles[TileIndex].threads(), splits, params.shared_bytes,
                         target, stream, all);
}

/// `Kernels::of<index>` is the kernel for one of `tiles`.
template <class P, class Kernels, int TileIndex = 0>
Launcher<P> launcher_among(int tile) {
  if constexpr (TileIndex + 1 < std::size(tiles)) {
    if (tile != TileIndex) return launcher_among<P, Kernels, TileIndex + 1>(tile);
  }
  constexpr void (*kernel)(P) = Kernels::template of<TileIndex>;
  if (!allow_shared_memory(kernel, most_shared_bytes)) return nullptr;
  return launch_tiles<P, kernel, TileIndex>;
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
