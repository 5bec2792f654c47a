// Eight consumer warps multiply by mma.sync, with the weights as operand A and the rows as B, in
// tiles of 8. The pipeline runs on from one of a block's tiles to the next. A small product's block
// leaves room on its SM for the kernels before and after it.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/gemm/hopper/streamed/epilogue.cuh"
#include "backends/cuda/gemm/hopper/streamed/producer.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"

namespace gemmet::detail::cuda::kernels::streamed {
namespace {

constexpr int consumer_warps = 1 << warps_log;
constexpr int threads = block_threads + 32;

/// The addresses that a lane gives to ldmatrix. A box has each chunk's lines one after another. The
/// last line or row stands in for those after it, whose sums are dropped.
template <int RowTiles>
class Fragments {
 public:
  __device__ __forceinline__ Fragments(const Params& params, const Share& share, bool has_norm) {
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const int chunk = warp & ((1 << params.k_warps_log) - 1);
    const auto swizzled = [&](int box, int line, int vector) {
      return share.ring + box + (line * chunk_bytes) + (16 * (vector ^ (line & 7)));
    };
    const int line = ((warp >> params.k_warps_log) * warp_lines) + (lane % 16);
    const int output =
        min(params.is_gated ? (line / 16 * 8) + (line % 8) : line, params.tile_outputs() - 1);
    const int box = params.is_gated && (line & 8) != 0 ? params.shared.second_offset : 0;
    weights_ = opaque(swizzled(box, (chunk * params.tile_outputs()) + output, lane / 16));
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) {
      const int row = min((8 * tile) + (lane % 8), params.rows - 1);
      const unsigned normalised = share.ring - params.shared.ring_offset +
                                  (row * params.shared.row_pitch) +
                                  ((share.first_chunk + chunk) * chunk_bytes) + (16 * (lane / 8));
      x_[tile] = opaque(
          has_norm ? normalised
                   : swizzled(params.shared.x_offset, (chunk * params.rows) + row, lane / 8));
    }
  }

  /// One step of one warp. `stage` is its stage's offset.
  template <class T>
  __device__ __forceinline__ void multiply(const Params& params, bool has_norm, int stage, int step,
                                           float (&acc)[RowTiles][4]) const {
    std::uint32_t a[4][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) ldmatrix(a[i], (weights_ + stage) ^ (32 * i));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      std::uint32_t b[RowTiles][4];
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile) {
        ldmatrix(b[tile],
                 has_norm ? x_[tile] + (step * (chunk_bytes << params.k_warps_log)) + (64 * half)
                          : (x_[tile] + stage) ^ (64 * half));
      }
#pragma unroll
      for (int i = 0; i < 2 * RowTiles; ++i) {
        const int tile = i % RowTiles;
        const int pair = i / RowTiles;
        mma_m16n8k16<T>(acc[tile], a[(2 * half) + pair],
                        {b[tile][2 * pair], b[tile][(2 * pair) + 1]});
      }
    }
  }

  /// Those of a later chunk in the same boxes.
  __device__ __forceinline__ Fragments after(const Params& params, int chunks) const {
    // The swizzle is its own inverse.
    const auto swizzled = [](unsigned address) { return address ^ (address >> 3 & 0x70); };
    const auto moved = [&](unsigned address, int lines) {
      return swizzled(swizzled(address) + (chunks * lines * chunk_bytes));
    };
    Fragments later = *this;
    later.weights_ = moved(weights_, params.tile_outputs());
#pragma unroll
    for (unsigned& x : later.x_) x = moved(x, params.rows);
    return later;
  }

 private:
  unsigned weights_;
  unsigned x_[RowTiles];
};

/// The same for a warp that sums all of k in order, and so takes every chunk of a step.
template <int RowTiles>
class InOrderFragments {
 public:
  __device__ __forceinline__ InOrderFragments(const Params& params, const Share& share,
                                              bool has_norm)
      : first_(params, share, has_norm),
        has_lines_(uniform_warp_index() * warp_lines <
                   (params.is_gated ? 2 : 1) * params.tile_outputs()) {}

  template <class T>
  __device__ __forceinline__ void multiply(const Params& params, bool has_norm, int stage, int step,
                                           float (&acc)[RowTiles][4]) const {
    if (!has_lines_) return;
    // The second chunk's loads overlap the first's chain of dependent MMAs.
#pragma unroll 1
    for (int chunk = 0; chunk < 1 << params.step_chunks_log; chunk += 2) {
      first_.after(params, chunk).template multiply<T>(params, has_norm, stage, step, acc);
      first_.after(params, chunk + 1).template multiply<T>(params, has_norm, stage, step, acc);
    }
  }

 private:
  Fragments<RowTiles> first_;
  bool has_lines_;
};

template <class T, int RowTiles, bool IsInOrder>
__device__ __forceinline__ void consume(const Params& params, const Share& share,
                                        Barriers& barriers) {
  const bool has_norm = !IsInOrder && 8 * RowTiles <= max_normalised_rows && params.norm.is_present;
  const std::conditional_t<IsInOrder, InOrderFragments<RowTiles>, Fragments<RowTiles>> fragments{
      params, share, has_norm};
  const prologue::Rows rows{params.rows, params.k, params.shared.row_pitch,
                            params.shared.affine_offset};
  if (has_norm) prologue::prefetch_affine(params.norm);
  cudaGridDependencySynchronize();
  if (has_norm) prologue::load_norm_inputs(params.norm, rows);
  if (threadIdx.x == 0) Mbarrier::at(barriers.start).arrive();
  if (has_norm) prologue::normalise<T>(params.norm, rows);

  const auto alpha = value_of<float>(params.epilogue.alpha);
  const unsigned full = opaque(shared_address(barriers.full));
  Slot slot;
  const auto release = [&] {
    __syncwarp();
    if (threadIdx.x % 32 == 0) Mbarrier{full + (8 * (max_stages + slot.index))}.arrive();
    slot.advance(params);
  };
#pragma unroll 1
  for (int tile = share.first_tile;; release()) {
    Quad<T, IsInOrder> results{params, share, tile, 0};
    float acc[RowTiles][4] = {};
#pragma unroll 1
    for (int step = 0;; release()) {
      Mbarrier{full + (8 * slot.index)}.wait(slot.phase);
      fragments.template multiply<T>(params, has_norm, slot.index * params.shared.stage_bytes, step,
                                     acc);
      if (++step == params.tile_steps) break;
    }

    const unsigned sums = share.ring + (slot.index * params.shared.stage_bytes);
    sync_consumers();
    store_partial_sums(params, sums, acc);
    share_partial_sums(params);
#pragma unroll 1
    for (int turn = 1;; ++turn) {
      results.finish(params, sums, alpha);
      if (results.is_last()) break;
      results = {params, share, tile, turn};
    }
    tile += params.clusters;
    if (tile >= params.tiles) return;
    sm90::fence_async_proxy();
  }
}

constexpr int resident_blocks(int row_tiles, bool is_in_order) {
  if (is_in_order) return row_tiles < 4 ? 2 : 1;
  return row_tiles == 1 ? 3 : (row_tiles < 8 ? 2 : 1);
}

template <class T, int RowTiles, bool IsInOrder>
__global__ void __launch_bounds__(threads, resident_blocks(RowTiles, IsInOrder))
    streamed_matmul(const __grid_constant__ Params params) {
  __shared__ Barriers barriers;
  const Share share{params};
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < params.shared.stages; ++stage) {
      Mbarrier::at(barriers.full[stage]).init(1);
      Mbarrier::at(barriers.empty[stage]).init(consumer_warps);
    }
    Mbarrier::at(barriers.start).init(1);
  }
  __syncthreads();
  const bool is_producer = uniform_warp_index() == consumer_warps;
  if (!is_producer) {
    consume<T, RowTiles, IsInOrder>(params, share, barriers);
  } else if (sm90::elect_one()) {
    produce(params, share, barriers);
  }
  if (params.splits_log == 0) return;
  __syncwarp();
  if (is_producer) {
    // The barrier of share_partial_sums.
    sm90::cluster_arrive();
    sm90::cluster_wait();
  }
  // The other blocks may still be reading this one's partial sums.
  sm90::cluster_arrive();
  sm90::cluster_wait();
}

template <class T, int RowTiles, bool IsInOrder>
cudaError_t launch_streamed(const Params& params, const Target& target, cudaStream_t stream) {
  return launch_clusters(streamed_matmul<T, RowTiles, IsInOrder>,
                         params.clusters << params.splits_log, threads, 1 << params.splits_log,
                         params.shared.bytes, target, stream, params);
}

template <class T, bool IsInOrder, int RowTiles = 1>
Launcher<Params> launcher_for(int rows) {
  if constexpr (8 * RowTiles < max_rows) {
    if (rows > 8 * RowTiles) return launcher_for<T, IsInOrder, 2 * RowTiles>(rows);
  }
  return allow_shared_memory(streamed_matmul<T, RowTiles, IsInOrder>, most_shared_bytes)
             ? launch_streamed<T, RowTiles, IsInOrder>
             : nullptr;
}

}  // namespace

Launcher<Params> launcher(DType input, const Params& params) {
  const auto of = [&](auto element) {
    using T = decltype(element);
    return params.is_in_order ? launcher_for<T, true>(params.rows)
                              : launcher_for<T, false>(params.rows);
  };
  return input == DType::f16 ? of(__half{}) : of(__nv_bfloat16{});
}

}  // namespace gemmet::detail::cuda::kernels::streamed
