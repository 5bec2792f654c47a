#include "backends/cuda/attention/backward/general_tile.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {
namespace {

/// The blocks go by gradient, head, tile and columns. dv's and dk's are first, as they are longer.
struct Blocks {
  std::int64_t per_tile[3];
  std::int64_t counts[3];
  std::int64_t all;
  bool is_redo;
};

template <class Real>
__global__ void __launch_bounds__(block_threads, sizeof(Real) == 4 ? 2 : 1)
    differentiate_by_fma(const __grid_constant__ Params params,
                         const __grid_constant__ Blocks blocks) {
  pdl_wait_and_trigger();
  if (params.needs_redo != nullptr && *params.needs_redo == 0) return;
  for (std::int64_t block = blockIdx.x; block < blocks.all; block += gridDim.x) {
    int gradient = dv;
    std::int64_t index = block;
    while (index >= blocks.counts[gradient]) index -= blocks.counts[gradient--];
    const RowTiles& tiles = gradient == dq ? params.query_tiles : params.key_tiles;
    const std::int64_t part = index % blocks.per_tile[gradient];
    index /= blocks.per_tile[gradient];
    const Pairing pairing{params, tiles.of_keys, tile_at(params, tiles, index % tiles.count)};
    if (pairing.own.size() <= 0) continue;
    GeneralTile<Real> tile{params, gradient, pairing, index / tiles.count,
                           part * GeneralTile<Real>::columns};
    if (blocks.is_redo && !tile.holds_nonfinite()) continue;
    tile.run(!blocks.is_redo && gradient == dq && part == 0 && params.dmask.data != nullptr);
  }
}

template <class Real, bool IsRedo>
cudaError_t launch_general(const Params& params, const Target& target, cudaStream_t stream) {
  using Tile = GeneralTile<Real>;
  Blocks blocks{{}, {}, 0, IsRedo};
  for (const int gradient : {dq, dk, dv}) {
    std::int64_t& per_tile = blocks.per_tile[gradient];
    per_tile = (params.gradients[gradient].columns + Tile::columns - 1) / Tile::columns;
    if (gradient == dq && per_tile == 0 && !IsRedo && params.dmask.data != nullptr) per_tile = 1;
    blocks.counts[gradient] =
        per_tile * params.key_heads *
        (gradient == dq ? params.group.value * params.query_tiles.count : params.key_tiles.count);
    blocks.all += blocks.counts[gradient];
  }
  if (blocks.all == 0) return cudaSuccess;
  // Nearly always, a redo's blocks only start and end.
  const std::int64_t grid =
      IsRedo ? std::min<std::int64_t>(blocks.all, 2 * target.multiprocessors) : blocks.all;
  return launch(differentiate_by_fma<Real>, grid_for(grid), sizeof(typename Tile::Shared), target,
                stream, params, blocks);
}

template <class Real>
Launcher<Params> launcher_for() {
  constexpr int bytes = sizeof(typename GeneralTile<Real>::Shared);
  return allow_shared_memory(differentiate_by_fma<Real>, bytes) ? launch_general<Real, false>
                                                                : nullptr;
}

}  // namespace

Launcher<Params> general_launcher(DType dtype) {
  return dtype == DType::f64 ? launcher_for<double>() : launcher_for<float>();
}

cudaError_t launch_redo(const Params& params, const Target& target, cudaStream_t stream) {
  return launch_general<float, true>(params, target, stream);
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
