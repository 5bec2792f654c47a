#pragma once

// Epilogue staging: how a wide tile's 16-bit rows are stored, at any alignment. A consumer
// warpgroup writes them to shared memory, as skewed_rows.cuh has them. Its store warp stores them
// while the warpgroup runs its next main loop.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/hopper/skewed_rows.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

template <class Config>
class EpilogueStaging {
 public:
  __device__ __forceinline__ static bool is_used(const Params& params) {
    return Config::has_staging && params.arrays[out].column_stride == 1 &&
           (params.out_dtype == DType::f16 || params.out_dtype == DType::bf16);
  }

  /// By one thread. They are mbarriers, as racecheck sees no order in a named barrier's arrival.
  __device__ __forceinline__ static void init_barriers() {
#pragma unroll
    for (int i = 0; Config::has_staging && i < Config::consumer_warpgroups; ++i) {
      Mbarrier::at(Config::shared().staging_full[i]).init(warpgroup_threads);
      Mbarrier::at(Config::shared().staging_empty[i]).init(32);
    }
  }

  /// `phase` is the parity of the block's tiles before this one.
  __device__ __forceinline__ EpilogueStaging(const Params& params, Coord tile, int warpgroup,
                                             int phase)
      : params_(params),
        buffer_(Config::shared().staging[warpgroup]),
        empty_(Mbarrier::at(Config::shared().staging_empty[warpgroup])),
        full_(Mbarrier::at(Config::shared().staging_full[warpgroup])),
        phase_(phase),
        rows_(min(wgmma_m, params.m - tile.row - (warpgroup * wgmma_m))),
        columns_(min(Config::block_n, params.n - tile.column)),
        first_(static_cast<std::uint16_t*>(params.arrays[out].data) +
               offset_of(params.arrays[out], tile) +
               (warpgroup * wgmma_m * params.arrays[out].row_stride)) {}

  /// Called by the consumer warpgroup.
  __device__ __forceinline__ void fill(
      const std::uint32_t (&pairs)[Config::accumulators / 2]) const {
    const int row = (threadIdx.x % warpgroup_threads / 32 * 16) + (threadIdx.x % 32 / 4);
    std::uint16_t* const own[2] = {staged_row(row) + (threadIdx.x % 4 * 2),
                                   staged_row(row + 8) + (threadIdx.x % 4 * 2)};
    empty_.wait(phase_ ^ 1);
    __syncwarp();
    if ((skew(0) | skew(1)) % 2 == 0) {
#pragma unroll
      for (int i = 0; i < Config::accumulators / 2; ++i) {
        *reinterpret_cast<std::uint32_t*>(own[i % 2] + (i / 2 * 8)) = pairs[i];
      }
    } else {
#pragma unroll
      for (int i = 0; i < Config::accumulators / 2; ++i) {
        own[i % 2][i / 2 * 8] = pairs[i];
        own[i % 2][(i / 2 * 8) + 1] = pairs[i] >> 16U;
      }
    }
    fence_async_proxy();
    full_.arrive();
  }

  /// Called by the store warp.
  __device__ __forceinline__ void drain() const {
    full_.wait(phase_);
    for (int row = threadIdx.x % 32; row < rows_; row += 32) {
      store_skewed_row(staged_row(row), row_in_out(row), columns_);
    }
    tma_wait_for_store_reads();
    __syncwarp();
    empty_.arrive();
  }

 private:
  __device__ __forceinline__ std::uint16_t* row_in_out(int row) const {
    return first_ + (row * params_.arrays[out].row_stride);
  }
  __device__ __forceinline__ int skew(int row) const { return skew_of_row(row_in_out(row)); }
  __device__ __forceinline__ std::uint16_t* staged_row(int row) const {
    return buffer_ + (row * Config::staging_pitch) + skew(row);
  }

  const Params& params_;
  std::uint16_t* buffer_;
  Mbarrier empty_;
  Mbarrier full_;
  int phase_;
  int rows_;
  int columns_;
  std::uint16_t* first_;
};

/// A store warp's loop.
template <class Config>
__device__ __forceinline__ void store_staged_tiles(const Params& params, const TileScheduler& work,
                                                   int warpgroup) {
  pdl_wait_and_trigger();
  for (int tile = work.first_tile, phase = 0; tile < params.schedule.tiles;
       tile += work.tile_stride, phase ^= 1) {
    const Coord origin = work.origin(params.schedule, tile, Config::block_m, Config::block_n);
    EpilogueStaging<Config>{params, origin, warpgroup, phase}.drain();
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper
