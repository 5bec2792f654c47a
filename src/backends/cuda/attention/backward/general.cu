#include "backends/cuda/attention/backward/general_tile.cuh"
#include "backends/cuda/attention/backward_steps/warp.cuh"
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

using LoopsJob = attention_loops::Params::Job;
/// So a task lies within one tile, in any dtype.
using Warp = LoopsWarp<GeneralTile<double>::columns / 32>;

/// Has the loops compute again what is not finite in some rows, from one column up to another.
/// It is a call, so that its registers and code stay out of the tile's way.
__device__ __noinline__ void mend(const attention_loops::Params& params, IndexFault fault,
                                  LoopsJob job, std::int64_t batch, std::int64_t head, Extent rows,
                                  Extent columns) {
  using Loops = attention_loops::Loops<Warp>;
  const Warp warp{fault};
  Loops loops{params, warp};
  const std::int64_t* const sizes = params.target(job).sizes;
  const std::int64_t row_tasks = params.row_tasks(job, Loops::columns);
  const std::int64_t width = job == LoopsJob::dmask ? 1 : Loops::columns;
  const std::int64_t of_head = (((sizes[0] == 1 ? 0 : batch) * sizes[1]) + head) * sizes[2];
  for (std::int64_t row = rows.begin + (threadIdx.x / 32); row < rows.end;
       row += block_threads / 32) {
    for (std::int64_t task = columns.begin / Loops::columns;
         task < row_tasks && task * width < columns.end; ++task) {
      loops.run(job, ((of_head + row) * row_tasks) + task);
    }
  }
}

template <class Real>
__global__ void __launch_bounds__(block_threads, sizeof(Real) == 4 ? 2 : 1)
    differentiate_by_fma(const __grid_constant__ Params params,
                         const __grid_constant__ Blocks blocks,
                         const __grid_constant__ attention_loops::Params loops) {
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
    const std::int64_t head = index / tiles.count;
    const Extent columns{part * GeneralTile<Real>::columns,
                         (part + 1) * GeneralTile<Real>::columns};
    GeneralTile<Real> tile{params, gradient, pairing, head, columns.begin};
    const bool has_gradient = params.gradients[gradient].data != nullptr;
    if (blocks.is_redo && has_gradient && (*params.needs_redo & redo_all) == 0 &&
        !tile.holds_nonfinite()) {
      continue;
    }
    const bool writes_dmask = gradient == dq && part == 0 && params.dmask.data != nullptr;
    if (tile.run(writes_dmask)) continue;
    const Extent rows{pairing.own.begin, min(pairing.own.end, pairing.own.begin + tile_rows)};
    if (has_gradient) {
      const auto job = static_cast<LoopsJob>(static_cast<int>(LoopsJob::dq) + gradient);
      mend(loops, params.fault, job, pairing.batch, head, rows, columns);
    }
    if (writes_dmask) {
      mend(loops, params.fault, LoopsJob::dmask, pairing.batch, head, rows, {0, params.keys});
    }
  }
}

template <class Real, bool IsRedo>
cudaError_t launch_general(const Params& params, const attention_loops::Params& loops,
                           const Target& target, cudaStream_t stream) {
  using Tile = GeneralTile<Real>;
  Blocks blocks{{}, {}, 0, IsRedo};
  for (const int gradient : {dq, dk, dv}) {
    std::int64_t& per_tile = blocks.per_tile[gradient];
    per_tile = (params.gradients[gradient].columns + Tile::columns - 1) / Tile::columns;
    if (gradient == dq && per_tile == 0 && params.dmask.data != nullptr) per_tile = 1;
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
                stream, params, blocks, loops);
}

template <class Real>
Launcher<WithLoops<Params>> launcher_for() {
  constexpr int bytes = sizeof(typename GeneralTile<Real>::Shared);
  if (!allow_shared_memory(differentiate_by_fma<Real>, bytes)) return nullptr;
  return [](const WithLoops<Params>& params, const Target& target, cudaStream_t stream) {
    return launch_general<Real, false>(params, params.loops, target, stream);
  };
}

}  // namespace

Launcher<WithLoops<Params>> general_launcher(DType dtype) {
  return dtype == DType::f64 ? launcher_for<double>() : launcher_for<float>();
}

cudaError_t launch_redo(const Params& params, const attention_loops::Params& loops,
                        const Target& target, cudaStream_t stream) {
  return launch_general<float, true>(params, loops, target, stream);
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
