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

/// The addresses that a lane gives to ldmatrix, in the first stage and the first step.
template <int RowTiles>
struct Fragments {
  __device__ __forceinline__ Fragments(const Params& params, const Share& share, bool has_norm) {
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const unsigned shared = shared_address(dynamic_shared());
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weights[i] = opaque(shared + params.ring_offset + (warp * warp_bytes) +
                          swizzled(lane % 16, (2 * i) + (lane / 16)));
    }
    const unsigned first = shared + (has_norm ? 2 * share.first_k : step_bytes) +
                           (2 * ((warp * warp_k) & (params.step_k() - 1))) + (16 * (lane / 8));
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) {
      // The last row stands in for those after it, whose sums are dropped.
      x[tile] = opaque(first + (min((8 * tile) + (lane % 8), params.rows - 1) * params.x_pitch));
    }
  }

  /// One step of one warp, whose operands are at these offsets.
  template <class T>
  __device__ __forceinline__ void multiply(int weights_offset, int x_offset,
                                           float (&acc)[RowTiles][4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      std::uint32_t a[2][4];
      std::uint32_t b[RowTiles][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) ldmatrix(a[i], weights[(2 * half) + i] + weights_offset);
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile) {
        ldmatrix(b[tile], x[tile] + x_offset + (half * warp_k));
        mma_m16n8k16<T>(acc[tile], a[0], {b[tile][0], b[tile][1]});
        mma_m16n8k16<T>(acc[tile], a[1], {b[tile][2], b[tile][3]});
      }
    }
  }

  unsigned weights[4];
  unsigned x[RowTiles];
};

template <class T, int RowTiles>
__device__ __forceinline__ void multiply_share(const Params& params, const Share& share,
                                               int& issued) {
  const unsigned shared = shared_address(dynamic_shared());
  const bool has_norm = 8 * RowTiles <= max_normalised_rows && params.norm.is_present;
  Loader loader{params, share, shared + params.ring_offset};
  const auto issue = [&] {
    loader.issue();
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x == 0) atomicExch(&issued, loader.issued());
    if (loader.issued() >= share.steps - params.prefetch.lead) {
      cudaTriggerProgrammaticLaunchCompletion();
    }
#endif
  };
  const Fragments<RowTiles> fragments{params, share, has_norm};
  if (has_norm) prefetch_affine(params.norm);
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  if (has_norm) load_norm_inputs(params);
#pragma unroll 1
  for (int filled = 1; filled < params.stages; ++filled) issue();
  if (has_norm) {
    wait_for_loads(params.stages - 1);
    sync_workers();
    params.norm.is_centred ? normalise_rows<T, true>(params) : normalise_rows<T, false>(params);
  }

  const auto alpha = value_of<float>(params.epilogue.alpha);
  const auto beta = value_of<float>(params.epilogue.beta);
  int stage = (params.stages - 1) * params.stage_bytes;
#pragma unroll 1
  for (int tile = share.first_tile; tile < params.tiles; tile += params.clusters) {
    Batch<RowTiles == 1 ? 1 : (RowTiles == 2 ? 2 : 4)> batch{params, share, tile, 0};
    float acc[RowTiles][4] = {};
#pragma unroll 1
    for (int step = 0; step < params.tile_steps; ++step) {
      wait_for_loads(params.stages - 2);
      sync_workers();
      issue();
      stage += params.stage_bytes;
      if (stage == params.stages * params.stage_bytes) stage = 0;
      fragments.template multiply<T>(stage, has_norm ? 2 * step * params.step_k() : stage, acc);
    }

    char* const sums = dynamic_shared() + params.ring_offset + stage;
    sync_workers();
    store_partial_sums(params, reinterpret_cast<float*>(sums), acc);
    share_partial_sums(params);
#pragma unroll 1
    for (int index = 1;; ++index) {
      batch.finish(params, shared_address(sums), alpha, beta);
      if (batch.is_last()) break;
      batch = {params, share, tile, index};
    }
  }
}

constexpr int most_threads = block_threads + 32;

template <class T, int RowTiles>
__global__ void __launch_bounds__(most_threads, RowTiles == 1 ? 3 : (RowTiles < 8 ? 2 : 1))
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
