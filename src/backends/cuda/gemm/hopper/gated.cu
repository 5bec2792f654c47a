// A persistent, warp-specialised GEMM whose operand B is a tile of the gate and then the same tile
// of b. So a thread holds both accumulators of each of its outputs, and only training stores them.
// In a cluster of two tiles along m, each block multicasts one of the two matrices.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/hopper/gated.hpp"
#include "backends/cuda/sm90/cluster.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/tma.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::hopper {
namespace {

using namespace sm90;

constexpr int consumer_warps = gated_tile / gated_store_rows;
constexpr int threads = (32 * consumer_warps) + warpgroup_threads;
/// A row of shared memory has 128 bytes.
constexpr int row_elements = 64;
constexpr int tile_bytes = gated_tile * 128;
/// In each consumer thread, of each side.
constexpr int values = gated_tile / 2;

/// The stages, each with a's, the gate's and b's tiles; the results; and the barriers.
struct Storage {
  static constexpr int stages = 4;
  static constexpr int stage_bytes = 3 * tile_bytes;
  static constexpr int results_offset = stages * stage_bytes;
  static constexpr int barriers_offset = results_offset + (2 * tile_bytes);
  static constexpr int bytes = barriers_offset + sizeof(PipelineBarriers);

  __device__ __forceinline__ static unsigned char* buffers() { return dynamic_shared_memory(); }
  __device__ __forceinline__ static PipelineBarriers& barriers() {
    return *reinterpret_cast<PipelineBarriers*>(buffers() + barriers_offset);
  }
};

__device__ __forceinline__ void produce(const GatedParams& params, const TileScheduler& work) {
  const TileSchedule& schedule = params.schedule;
  const bool multicasts = schedule.cluster_m == 2;
  Pipeline<Storage> pipeline;
  pdl_wait_and_trigger();
  for (int tile = work.first_tile; tile < schedule.tiles; tile += work.tile_stride) {
    const Coord origin = work.origin(schedule, tile, gated_tile, gated_tile);
#pragma unroll 1
    for (int k = 0; k < schedule.k_blocks * row_elements; k += row_elements) {
      const Stage<Storage> stage = pipeline.acquire();
      stage.full().arrive_expect_tx(Storage::stage_bytes);
      TmaBox{&params.a, k, origin.row, 0}.load(stage.address(), stage.full());
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        if (multicasts && side != work.rank_m) continue;
        const CUtensorMap* const map = side == 0 ? &params.gate.weights : &params.b.weights;
        const auto load = [&](int inner, int outer, int offset) {
          const SharedAddress to = stage.address() + ((1 + side) * tile_bytes) + offset;
          const TmaBox box{map, inner, outer, 0};
          multicasts ? box.load_multicast(to, stage.full(), 0b11) : box.load(to, stage.full());
        };
        if (params.is_k_major) {
          load(k, origin.column, 0);
        } else {
          load(origin.column, k, 0);
          load(origin.column + row_elements, k, tile_bytes / 2);
        }
      }
    }
  }
  // The other block's consumers still arrive at this block's empty barriers.
  if (multicasts) pipeline.drain();
}

template <DType Type, bool IsKMajor>
__device__ __forceinline__ void multiply(float (&acc)[2 * values], Pipeline<Storage>& pipeline,
                                         const TileSchedule& schedule, int warpgroup) {
  // With multicast both blocks' producers write to a stage, so lanes 0 and 1 tell one each.
  const auto release = [&](Stage<Storage> used) {
    if (const int lane = threadIdx.x % 32; lane < schedule.cluster_m) {
      used.empty().template arrive_remote<1>(lane);
    }
  };
  Stage<Storage> used;
#pragma unroll 1
  for (int block = 0; block < schedule.k_blocks; ++block) {
    const Stage<Storage> stage = pipeline.wait();
    wgmma_fence();
    wgmma_ss_tile<SharedOperand<Type, true>, SharedOperand<Type, IsKMajor>>(
        acc, stage.address() + (warpgroup * tile_bytes / 2), stage.address() + tile_bytes,
        block > 0);
    wgmma_commit();
    wgmma_wait<1>();
    if (block > 0) release(used);
    used = stage;
  }
  wgmma_wait<0>();
  fence_registers(acc);
  release(used);
}

/// sums = alpha * sums + bias, for one side. `column` is the thread's first.
__device__ __forceinline__ void scale_and_shift(float* sums, const GatedParams& params,
                                                const GatedSide& side, float alpha, int column) {
  if (alpha != 1 || params.is_invariant) {
    const float zero = params.is_invariant ? 0.0F : -0.0F;
#pragma unroll
    for (int i = 0; i < values; ++i) sums[i] = fmaf(sums[i], alpha, zero);
  }
  if (side.bias == nullptr) return;
#pragma unroll
  for (int i = 0; i < values / 2; ++i) {
    const int output = min(column + (i / 2 * 8) + (i % 2), params.outputs - 1);
    const float bias = real_of(
        static_cast<const std::uint16_t*>(side.bias)[output * side.bias_stride], params.dtype);
    sums[(i / 2 * 4) + (i % 2)] += bias;
    sums[(i / 2 * 4) + (i % 2) + 2] += bias;
  }
}

/// Writes a warp's results as two swizzled boxes.
template <class T>
__device__ __forceinline__ void stage_results(const float* results, unsigned char* boxes) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < values; i += 2) {
    const float pair[2] = {results[i], results[i + 1]};
    const int vector = i / 4;
    const int row = (vector / 8 * gated_store_rows) + (i / 2 % 2 * 8) + (lane / 4);
    reinterpret_cast<Chunk<T, 2>*>(swizzled_vector(boxes, row, vector % 8))[lane % 4] =
        narrowed<T>(pair);
  }
}

__device__ __forceinline__ void consume(const GatedParams& params, const TileScheduler& work,
                                        int warp) {
  constexpr int box_bytes = gated_store_rows * 128;
  const TileSchedule& schedule = params.schedule;
  unsigned char* const boxes =
      Storage::buffers() + Storage::results_offset + (warp * 2 * box_bytes);
  const bool is_f16 = params.dtype == DType::f16;
  const bool stores = threadIdx.x % 32 == 0;
  Pipeline<Storage> pipeline;
  pdl_wait_and_trigger();
  const auto alpha = value_of<float>(params.alpha);
  for (int tile = work.first_tile; tile < schedule.tiles; tile += work.tile_stride) {
    float acc[2 * values] = {};
    const int warpgroup = warp / warpgroup_warps;
    if (params.is_k_major) {
      is_f16 ? multiply<DType::f16, true>(acc, pipeline, schedule, warpgroup)
             : multiply<DType::bf16, true>(acc, pipeline, schedule, warpgroup);
    } else {
      is_f16 ? multiply<DType::f16, false>(acc, pipeline, schedule, warpgroup)
             : multiply<DType::bf16, false>(acc, pipeline, schedule, warpgroup);
    }

    const Coord origin = work.origin(schedule, tile, gated_tile, gated_tile);
    const int column = origin.column + (threadIdx.x % 4 * 2);
    scale_and_shift(acc, params, params.gate, alpha, column);
    scale_and_shift(acc + values, params, params.b, alpha, column);
    const auto store = [&](const float* results, const CUtensorMap& map) {
      if (stores) tma_wait_for_store_reads();
      __syncwarp();
      is_f16 ? stage_results<__half>(results, boxes) : stage_results<__nv_bfloat16>(results, boxes);
      fence_async_proxy();
      __syncwarp();
      if (stores) {
#pragma unroll
        for (int box = 0; box < 2; ++box) {
          TmaBox{&map, origin.column + (box * row_elements), origin.row + (warp * gated_store_rows),
                 0}
              .store(shared_address(boxes) + (box * box_bytes));
        }
      }
      __syncwarp();
    };
    // Arithmetic lies between the stores, so that TMA has time to read the boxes.
    if (params.keeps) store(acc, params.gate.kept);
    activate_all<true>(params.activation, params.activation_parameter, acc, values, acc);
    if (params.keeps) store(acc + values, params.b.kept);
#pragma unroll
    for (int i = 0; i < values; ++i) acc[i] *= acc[values + i];
    store(acc, params.out);
  }
  if (stores) tma_wait_for_store_reads();
}

__global__ void __launch_bounds__(threads, 1)
    gated_matmul(const __grid_constant__ GatedParams params) {
  const int warp = uniform_warp_index();
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < Storage::stages; ++stage) {
      Stage<Storage>{stage}.init(1, consumer_warps * params.schedule.cluster_m);
    }
  }
  __syncthreads();
  if (params.schedule.cluster_m == 2) {
    // Both blocks' barriers must be initialised before either multicasts.
    cluster_arrive();
    cluster_wait();
  }
  const TileScheduler work{params.schedule};
  if (warp >= consumer_warps) {
    decrease_registers_to<40>();
    if (warp == consumer_warps && elect_one()) produce(params, work);
  } else {
    increase_registers_to<232>();
    consume(params, work, warp);
  }
}

cudaError_t launch_gated(const GatedParams& params, const Target& target, cudaStream_t stream) {
  const int size = params.schedule.cluster_m;
  const int clusters = std::min(params.schedule.tiles, target.multiprocessors / size);
  return launch_clusters(gated_matmul, clusters * size, threads, size, Storage::bytes, target,
                         stream, params);
}

}  // namespace

Launcher<GatedParams> gated_launcher() {
  return allow_shared_memory(gated_matmul, Storage::bytes) ? launch_gated : nullptr;
}

}  // namespace gemmet::detail::cuda::kernels::hopper
