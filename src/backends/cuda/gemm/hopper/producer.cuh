#pragma once

// The producer: one thread, which fills the pipeline by TMA.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/hopper/config.cuh"
#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// The TMA boxes by which a block loads one input's tiles, which span `BlockMN` of m or n. Rows
/// and columns outside D keep what shared memory held, as they reach no output.
template <class Config, int BlockMN>
class TileBoxes {
 public:
  /// The tile starts at `first`, in a dimension of `size`. Where `parts` blocks multicast it, each
  /// loads one `part` of every box's rows.
  __device__ __forceinline__ TileBoxes(const Input& input, int batch, int first, int size, int part,
                                       int parts)
      : map_(&input.map),
        is_k_major_(input.is_k_major),
        batch_(input.is_batched ? batch * Config::planes : 0),
        first_(first) {
    const int extent = max(min(size - first, BlockMN), 0);
    const int box_rows = (is_k_major_ ? BlockMN : 64) / parts;
    first_row_ = part * box_rows;
    if (input.unaligned.data != nullptr) {
      boxes_ = bytes_ = 0;
    } else if (is_k_major_) {
      boxes_ = extent > first_row_ ? 1 : 0;
      if (extent < first_row_ + box_rows) map_ = &input.edge_map;
      bytes_ = extent * block_k_bytes;
    } else {
      boxes_ = (extent + 63) / 64;
      bytes_ = boxes_ * box_bytes;
    }
  }

  /// What lands in one stage, from all the parts.
  __device__ __forceinline__ int bytes() const { return bytes_; }

  /// `visit(box, its byte offset in the tile)`. `iteration` counts the planes of each k block.
  template <class Visit>
  __device__ __forceinline__ void for_each(int iteration, Visit visit) const {
    const int k = iteration / Config::planes * Config::block_k;
    const int batch = batch_ + (iteration % Config::planes);
#pragma unroll
    for (int box = 0; box < BlockMN / 64; ++box) {
      if (box >= boxes_) return;
      visit(TmaBox{map_, is_k_major_ ? k : first_ + (64 * box),
                   first_row_ + (is_k_major_ ? first_ : k), batch},
            (box * box_bytes) + (first_row_ * block_k_bytes));
    }
  }

 private:
  const CUtensorMap* map_;
  bool is_k_major_;
  int batch_;
  int first_;
  int first_row_;
  int boxes_;
  int bytes_;
};

template <class Config>
__device__ __forceinline__ void produce(const Params& params, const TileScheduler& work) {
  const TileSchedule& schedule = params.schedule;
  const int begin = work.first_k_block * Config::planes;
  const int end = begin + (work.k_blocks * Config::planes);
  const bool multicasts = !Config::is_narrow && schedule.cluster_m == 2;
  Pipeline<Config> pipeline = make_pipeline<Config>(params);
  for (int tile = work.first_tile; tile < schedule.tiles; tile += work.tile_stride) {
    const Coord origin = work.origin(schedule, tile, Config::block_m, Config::block_n);
    const TileBoxes<Config, Config::block_m> a{params.a, origin.batch, origin.row, params.m, 0, 1};
    const TileBoxes<Config, Config::block_n> b{params.b, origin.batch, origin.column,
                                               params.n, work.rank_m,  schedule.cluster_m};
    if (tile == work.first_tile) {
      // The L2 cache is coherent, so a prefetch may precede the PDL wait. More than one k block
      // would slow the previous kernel down.
      const auto prefetch = [](TmaBox box, int /*offset*/) { box.prefetch(); };
      a.for_each(begin, prefetch);
      b.for_each(begin, prefetch);
      pdl_wait_and_trigger();
    }
#pragma unroll 1
    for (int iteration = begin; iteration < end; ++iteration) {
      const Stage<Config> stage = pipeline.acquire();
      stage.full().arrive_expect_tx(a.bytes() + b.bytes());
      a.for_each(iteration,
                 [&](TmaBox box, int offset) { box.load(a_tile(stage) + offset, stage.full()); });
      b.for_each(iteration, [&](TmaBox box, int offset) {
        if (multicasts) return box.load_multicast(b_tile(stage) + offset, stage.full(), 0b11);
        box.load(b_tile(stage) + offset, stage.full());
      });
    }
  }
  // The other block's consumers still arrive at this block's empty barriers.
  if (multicasts) pipeline.drain();
}

}  // namespace gemmet::detail::cuda::kernels::hopper
