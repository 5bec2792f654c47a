// One consumer warpgroup and one producer warp. The blocks of a "cluster" here never communicate,
// so they are launched as ordinary blocks.

#include <cuda_fp16.h>

#include <type_traits>

#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/tma.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"
#include "backends/cuda/sm90/wgmma.cuh"
#include "toolkit_kernel.hpp"

namespace gemmet::test {
namespace {

using namespace detail::cuda::kernels::sm90;

constexpr int threads = warpgroup_threads + 32;
constexpr int tile_bytes = toolkit_tile * 128;

/// The stages, each with A's tile and then B's; a tile of out; and the barriers.
struct Storage {
  static constexpr int stages = 3;
  static constexpr int stage_bytes = 2 * tile_bytes;
  static constexpr int bytes = (stages * stage_bytes) + tile_bytes + sizeof(PipelineBarriers);

  __device__ static unsigned char* buffers() { return dynamic_shared_memory(); }
  __device__ static unsigned char* out() { return buffers() + (stages * stage_bytes); }
  __device__ static PipelineBarriers& barriers() {
    return *reinterpret_cast<PipelineBarriers*>(out() + tile_bytes);
  }
};

/// This thread's 4 bytes of a 16-byte vector, in its upper or its lower row of a swizzled tile.
/// The A fragment and a packed accumulator fragment are both made of these.
__device__ __forceinline__ std::uint32_t& own_word(void* tile, int half, int vector) {
  const int lane = threadIdx.x % 32;
  const int row = (16 * (threadIdx.x / 32)) + (lane / 4) + (8 * half);
  return reinterpret_cast<std::uint32_t*>(swizzled_vector(tile, row, vector))[lane % 4];
}

template <class B>
__device__ __forceinline__ void produce(const ToolkitGemm& gemm, const TileScheduler& work) {
  constexpr int block_k = is_16_bit<B::dtype> ? 64 : 128;
  Pipeline<Storage> pipeline;
  for (int tile = work.first_tile; tile < gemm.schedule.tiles; tile += work.tile_stride) {
    const Coord origin = work.origin(gemm.schedule, tile, toolkit_tile, toolkit_tile);
    for (int block = 0; block < work.k_blocks; ++block) {
      const int k = (work.first_k_block + block) * block_k;
      const TmaBox a{&gemm.a, k, origin.row, origin.batch};
      const TmaBox b{&gemm.b, B::is_k_major ? k : origin.column, B::is_k_major ? origin.column : k,
                     origin.batch};
      const Stage<Storage> stage = pipeline.acquire();
      stage.full().arrive_expect_tx(Storage::stage_bytes);
      a.load(stage.address(), stage.full());
      b.load(stage.address() + tile_bytes, stage.full());
    }
  }
}

template <class B, bool HasAInRegisters, class Accumulator>
__device__ __forceinline__ void multiply(Accumulator (&d)[32], Stage<Storage> stage,
                                         bool accumulate) {
  const SharedAddress b = stage.address() + tile_bytes;
  if constexpr (HasAInRegisters) {
    std::uint32_t a[wgmma_k_steps][4];
#pragma unroll
    for (int step = 0; step < wgmma_k_steps; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        a[step][i] = own_word(stage.memory(), i % 2, (2 * step) + (i / 2));
      fence_registers(a[step]);
    }
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < wgmma_k_steps; ++step) {
      wgmma_rs<B::dtype, B>(d, a[step], B::descriptor(b, step), accumulate || step > 0);
    }
  } else {
    wgmma_fence();
    wgmma_ss_tile<SharedOperand<B::dtype, true>, B>(d, stage.address(), b, accumulate);
  }
  wgmma_commit();
  wgmma_wait<0>();
  fence_registers(d);
}

template <class Accumulator>
__device__ __forceinline__ void store(const Accumulator (&d)[32], TmaBox box) {
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const __half2 pair =
        __floats2half2_rn(static_cast<float>(d[2 * i]), static_cast<float>(d[(2 * i) + 1]));
    reinterpret_cast<__half2&>(own_word(Storage::out(), i % 2, i / 2)) = pair;
  }
  fence_async_proxy();
  const NamedBarrier<warpgroup_threads> barrier{1};
  barrier.sync();
  if (threadIdx.x == 0) {
    box.store(shared_address(Storage::out()));
    tma_wait_for_store_reads();
  }
  __syncwarp();
  barrier.sync();
}

template <class B, bool HasAInRegisters>
__global__ void __launch_bounds__(threads) toolkit_gemm(const __grid_constant__ ToolkitGemm gemm) {
  const TileSchedule& schedule = gemm.schedule;
  if (threadIdx.x < Storage::stages) {
    Stage<Storage>{static_cast<int>(threadIdx.x)}.init(1, warpgroup_threads);
  }
  __syncthreads();
  const TileScheduler work{schedule};
  if (detail::cuda::kernels::uniform_warp_index() == warpgroup_warps) {
    if (elect_one()) produce<B>(gemm, work);
    return;
  }

  Pipeline<Storage> pipeline;
  const int split = schedule.splits > 1 ? work.rank : 0;
  // Not cleared between tiles, as a tile's first wgmma must overwrite it.
  std::conditional_t<B::dtype == DType::i8, int, float> d[32] = {};
  for (int tile = work.first_tile; tile < schedule.tiles; tile += work.tile_stride) {
#pragma unroll 1
    for (int block = 0; block < work.k_blocks; ++block) {
      const Stage<Storage> stage = pipeline.wait();
      multiply<B, HasAInRegisters>(d, stage, block > 0);
      stage.empty().arrive();
    }
    const Coord origin = work.origin(schedule, tile, toolkit_tile, toolkit_tile);
    store(d, {&gemm.out, origin.column, origin.row, (origin.batch * schedule.splits) + split});
  }
}

template <class B>
cudaError_t launch_with(const ToolkitGemm& gemm, int clusters, cudaStream_t stream) {
  const auto kernel = gemm.has_a_in_registers ? toolkit_gemm<B, true> : toolkit_gemm<B, false>;
  const cudaError_t status =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Storage::bytes);
  if (status != cudaSuccess) return status;
  const cudaLaunchConfig_t configuration{dim3(clusters * gemm.schedule.cluster_size()),
                                         dim3(threads),
                                         Storage::bytes,
                                         stream,
                                         nullptr,
                                         0};
  return cudaLaunchKernelEx(&configuration, kernel, gemm);
}

}  // namespace

cudaError_t launch(const ToolkitGemm& gemm, int clusters, cudaStream_t stream) {
  switch (gemm.dtype) {
    case DType::f16: return launch_with<SharedOperand<DType::f16, true>>(gemm, clusters, stream);
    case DType::bf16: return launch_with<SharedOperand<DType::bf16, false>>(gemm, clusters, stream);
    case DType::f8_e4m3:
      return launch_with<SharedOperand<DType::f8_e4m3, true>>(gemm, clusters, stream);
    case DType::i8: return launch_with<SharedOperand<DType::i8, true>>(gemm, clusters, stream);
    default: return cudaErrorInvalidValue;
  }
}

}  // namespace gemmet::test
