// The weights are mma.sync's operand A, and the rows are B, in tiles of 8. A block's pipeline of
// stages runs on from one of its tiles to the next. Its shared memory and registers leave room on
// the SM for the kernels before and after it.

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/gemm/streamed/epilogue.cuh"
#include "backends/cuda/gemm/streamed/loads.cuh"
#include "backends/cuda/gemm/streamed/norm.cuh"
#include "backends/cuda/gemm/streamed/prefetch.cuh"

namespace gemmet::detail::cuda::kernels::streamed {
namespace {

/// One step of one warp. `x` is where its k starts in the first row.
template <class T, int RowTiles>
__device__ __forceinline__ void multiply(const Params& params, unsigned weights, unsigned x,
                                         float (&acc)[RowTiles][4]) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    std::uint32_t a[2][4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      ldmatrix(a[i], weights + swizzled(lane % 16, (4 * half) + (2 * i) + (lane / 16)));
    }
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) {
      // The last row stands in for those after it, whose sums are dropped.
      const int row = min((8 * tile) + (lane % 8), params.rows - 1);
      std::uint32_t b[4];
      ldmatrix(b, x + (row * params.x_pitch) + (16 * ((4 * half) + (lane / 8))));
      mma_m16n8k16<T>(acc[tile], a[0], {b[0], b[1]});
      mma_m16n8k16<T>(acc[tile], a[1], {b[2], b[3]});
    }
  }
}

template <class T, int RowTiles>
__device__ __forceinline__ void multiply_share(const Params& params, const Share& share,
                                               int& issued) {
  const unsigned shared = shared_address(dynamic_shared());
  const bool has_norm = 8 * RowTiles <= max_normalised_rows && params.norm.is_present;
  Loader loader{params, share, shared + params.ring_offset};
  const auto issue = [&] {
    const int count = loader.issue();
    if (threadIdx.x == 0) atomicExch(&issued, count);
  };
  if (has_norm) prefetch_affine(params.norm);
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  if (has_norm) load_norm_inputs(params);
#pragma unroll 1
  for (int stage = 1; stage < params.stages; ++stage) issue();
  if (has_norm) {
    wait_for_loads(params.stages - 1);
    sync_workers();
    params.norm.is_centred ? normalise_rows<T, true>(params) : normalise_rows<T, false>(params);
  }

  const int warp = threadIdx.x / 32;
  const int own_k = (warp * warp_k) & (params.step_k() - 1);
  int slot = params.stages - 1;
#pragma unroll 1
  for (int tile = share.first_tile; tile < params.tiles; tile += params.clusters) {
    Batch<RowTiles == 1 ? 1 : 2> batch{params, share, tile, 0};
    float acc[RowTiles][4] = {};
#pragma unroll 1
    for (int step = 0; step < params.tile_steps; ++step) {
      wait_for_loads(params.stages - 2);
      sync_workers();
      issue();
      if (++slot == params.stages) slot = 0;
      const unsigned stage = shared + params.ring_offset + (slot * params.stage_bytes);
      const unsigned x =
          has_norm ? shared + (2 * (share.first_k + (step * params.step_k()))) : stage + step_bytes;
      multiply<T>(params, stage + (warp * warp_bytes), x + (2 * own_k), acc);
    }

    char* const sums = dynamic_shared() + params.ring_offset + (slot * params.stage_bytes);
    sync_workers();
    store_partial_sums(params, reinterpret_cast<float*>(sums), acc);
#if __CUDA_ARCH__ >= 900
    if (params.splits_log > 0) sm90::cluster_sync();
#endif
    sync_workers();
#pragma unroll 1
    for (int index = 1;; ++index) {
      batch.finish(params, shared_address(sums));
      if (batch.is_last()) break;
      batch = {params, share, tile, index};
    }
  }
}

constexpr int most_threads = block_threads + 32;

template <class T, int RowTiles>
__global__ void __launch_bounds__(most_threads, RowTiles <= 4 ? 3 : 2)
    streamed_matmul(const __grid_constant__ Params params) {
  __shared__ int issued;
  const Share share{params};
  if (threadIdx.x == 0) issued = 0;
  __syncthreads();
  if (threadIdx.x < block_threads) multiply_share<T, RowTiles>(params, share, issued);
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x >= block_threads) prefetch_share(params, share, issued);
  if (params.splits_log == 0) return;
  __syncwarp();
  if (threadIdx.x >= block_threads) {
    sm90::cluster_arrive();
    sm90::cluster_wait();
  }
  // The others may still be reading this block's partial sums.
  sm90::cluster_arrive();
  sm90::cluster_wait();
#endif
}

template <class T, int RowTiles>
cudaError_t launch_streamed(const Params& params, const Target& target, cudaStream_t stream) {
  return launch_clusters(streamed_matmul<T, RowTiles>, params.clusters << params.splits_log,
                         target.has_pdl ? most_threads : block_threads, 1 << params.splits_log,
                         params.shared_bytes, target, stream, params);
}

template <class T, int RowTiles = 1>
Launcher<Params> launcher_for(int rows) {
  if constexpr (8 * RowTiles < max_rows) {
    if (rows > 8 * RowTiles) return launcher_for<T, 2 * RowTiles>(rows);
  }
  return allow_shared_memory(streamed_matmul<T, RowTiles>, most_shared_bytes())
             ? launch_streamed<T, RowTiles>
             : nullptr;
}

}  // namespace

int most_shared_bytes() {
  constexpr int most_static_bytes = 1024;
  return opt_in_shared_bytes() - most_static_bytes;
}

Launcher<Params> launcher(DType input, int rows) {
  return input == DType::f16 ? launcher_for<__half>(rows) : launcher_for<__nv_bfloat16>(rows);
}

}  // namespace gemmet::detail::cuda::kernels::streamed
