// A persistent, warp-specialised GEMM whose operand B is a tile of the gate and then the same tile
// of b. So a thread holds both accumulators of each of its outputs, and only training stores them.
// In a cluster of two tiles along m, each block multicasts one of the two matrices.
//
// Its two warpgroups share a wide tile, or take turns with narrower ones, as in ping_pong.cu.

#include <type_traits>

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/hopper/gated.hpp"
#include "backends/cuda/gemm/hopper/stores.cuh"
#include "backends/cuda/sm90/cluster.cuh"
#include "backends/cuda/sm90/ping_pong.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/store_ring.cuh"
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

/// It is also the pipeline's Storage: the stages, each with a's, the gate's and b's tiles; each
/// warp's StoreRing; and the barriers.
template <bool TakesTurns>
struct GatedConfig {
  static constexpr bool takes_turns = TakesTurns;
  static constexpr int outputs = gated_tile_outputs(TakesTurns);
  /// Of a tile, the parts of 64 rows that one warpgroup has.
  static constexpr int halves = TakesTurns ? 2 : 1;
  /// In each consumer thread, of each side and half.
  static constexpr int values = outputs / 2;
  using Accumulators = float[halves][2 * values];
  using Ring = StoreRing<TakesTurns ? 1 : 2>;

  static constexpr int side_bytes = outputs * 128;
  static constexpr int stages = TakesTurns ? 5 : 4;
  static constexpr int stage_bytes = tile_bytes + (2 * side_bytes);
  static constexpr int rings_offset = stages * stage_bytes;
  static constexpr int barriers_offset = rings_offset + (consumer_warps * Ring::bytes);
  static constexpr int bytes = barriers_offset + sizeof(PipelineBarriers);

  __device__ __forceinline__ static unsigned char* buffers() { return dynamic_shared_memory(); }
  __device__ __forceinline__ static PipelineBarriers& barriers() {
    return *reinterpret_cast<PipelineBarriers*>(buffers() + barriers_offset);
  }
};

template <class Config>
__device__ __forceinline__ void produce(const GatedParams& params, const TileScheduler& work) {
  const TileSchedule& schedule = params.schedule;
  const bool multicasts = schedule.cluster_m == 2;
  Pipeline<Config> pipeline;
  pdl_wait_and_trigger();
  for (int tile = work.first_tile; tile < schedule.tiles; tile += work.tile_stride) {
    const Coord origin = work.origin(schedule, tile, gated_tile, Config::outputs);
#pragma unroll 1
    for (int k = 0; k < schedule.k_blocks * row_elements; k += row_elements) {
      const Stage<Config> stage = pipeline.acquire();
      stage.full().arrive_expect_tx(Config::stage_bytes);
      TmaBox{&params.a, k, origin.row, 0}.load(stage.address(), stage.full());
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        if (multicasts && side != work.rank_m) continue;
        const CUtensorMap* const map = side == 0 ? &params.gate.weights : &params.b.weights;
        const auto load = [&](int inner, int outer, int offset) {
          const SharedAddress to =
              stage.address() + tile_bytes + (side * Config::side_bytes) + offset;
          const TmaBox box{map, inner, outer, 0};
          multicasts ? box.load_multicast(to, stage.full(), 0b11) : box.load(to, stage.full());
        };
        if (Config::takes_turns || params.is_k_major) {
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

template <class Config, DType Type, bool IsKMajor>
__device__ __forceinline__ void multiply(typename Config::Accumulators& acc,
                                         Pipeline<Config>& pipeline, const PingPong<2>& turn,
                                         const TileSchedule& schedule, int warpgroup) {
  // With multicast both blocks' producers write to a stage, so lanes 0 and 1 tell one each.
  const auto release = [&](Stage<Config> used) {
    if (const int lane = threadIdx.x % 32; lane < schedule.cluster_m) {
      used.empty().template arrive_remote<1>(lane);
    }
  };
  Stage<Config> used;
#pragma unroll 1
  for (int block = 0; block < schedule.k_blocks; ++block) {
    const Stage<Config> stage = pipeline.wait();
    wgmma_fence();
#pragma unroll
    for (int half = 0; half < Config::halves; ++half) {
      wgmma_ss_tile<SharedOperand<Type, true>, SharedOperand<Type, IsKMajor>>(
          acc[half], stage.address() + ((Config::takes_turns ? half : warpgroup) * tile_bytes / 2),
          stage.address() + tile_bytes, block > 0);
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (block > 0) release(used);
    used = stage;
  }
  turn.pass();
  wgmma_wait<0>();
#pragma unroll
  for (auto& half : acc) fence_registers(half);
  release(used);
}

/// sums = alpha * sums + bias, for one side. `column` is the thread's first.
template <int Count>
__device__ __forceinline__ void scale_and_shift(float* sums, const GatedParams& params,
                                                const GatedSide& side, float alpha, int column) {
  if (alpha != 1 || params.is_invariant) {
    const float zero = params.is_invariant ? 0.0F : -0.0F;
#pragma unroll
    for (int i = 0; i < Count; ++i) sums[i] = fmaf(sums[i], alpha, zero);
  }
  if (side.bias == nullptr) return;
#pragma unroll
  for (int i = 0; i < Count / 2; ++i) {
    const int output = min(column + (i / 2 * 8) + (i % 2), params.outputs - 1);
    const float bias = real_of(
        static_cast<const std::uint16_t*>(side.bias)[output * side.bias_stride], params.dtype);
    sums[(i / 2 * 4) + (i % 2)] += bias;
    sums[(i / 2 * 4) + (i % 2) + 2] += bias;
  }
}

/// The epilogue of a warp's 16 rows, from `first` on.
template <class Config>
__device__ __forceinline__ void finish_rows(float* sums, const GatedParams& params, float alpha,
                                            Coord first, typename Config::Ring& ring) {
  constexpr int values = Config::values;
  const int column = first.column + (threadIdx.x % 4 * 2);
  scale_and_shift<values>(sums, params, params.gate, alpha, column);
  scale_and_shift<values>(sums + values, params, params.b, alpha, column);
  // The second box ends where the tile does, so in a narrow tile it repeats some of the first.
  const auto store = [&](const float* results, const CUtensorMap& map) {
#pragma unroll
    for (int skipped = 0; skipped <= values - 32; skipped += values - 32) {
      float box[32];
#pragma unroll
      for (int i = 0; i < 32; ++i) box[i] = results[skipped + i];
      std::uint32_t pairs[16];
      pack(box, params.dtype, pairs);
      ring.store(pairs, {&map, first.column + (2 * skipped), first.row, 0});
    }
  };
  // Arithmetic lies between the stores, so that TMA has time to read the boxes.
  if (params.keeps) store(sums, params.gate.kept);
  activate_all<true>(params.activation, params.activation_parameter, sums, values, sums);
  if (params.keeps) store(sums + values, params.b.kept);
#pragma unroll
  for (int i = 0; i < values; ++i) sums[i] *= sums[values + i];
  store(sums, params.out);
}

template <class Config>
__device__ __forceinline__ void consume(const GatedParams& params, const TileScheduler& work,
                                        int warp) {
  const TileSchedule& schedule = params.schedule;
  const int warpgroup = warp / warpgroup_warps;
  typename Config::Ring ring{shared_address(Config::buffers()) + Config::rings_offset +
                             (warp * Config::Ring::bytes)};
  const PingPong<2> turn{warpgroup, Config::takes_turns};
  Pipeline<Config> pipeline;
  // Two laps of the pipeline lead back to the same stage and phase.
  const auto skip_a_tile = [&] {
#pragma unroll 1
    for (int i = 0; Config::takes_turns && i < schedule.k_blocks % (2 * Config::stages); ++i) {
      pipeline.next();
    }
  };
  pdl_wait_and_trigger();
  const auto alpha = value_of<float>(params.alpha);
  if (warpgroup == 1) skip_a_tile();
  for (int first = work.first_tile; first < schedule.tiles;
       first += Config::halves * work.tile_stride) {
    const int tile = first + (Config::takes_turns ? warpgroup * work.tile_stride : 0);
    turn.wait();
    if (tile >= schedule.tiles) return turn.pass();
    typename Config::Accumulators acc = {};
    const auto run = [&](auto is_k_major) {
      constexpr bool major = decltype(is_k_major)::value;
      params.dtype == DType::f16
          ? multiply<Config, DType::f16, major>(acc, pipeline, turn, schedule, warpgroup)
          : multiply<Config, DType::bf16, major>(acc, pipeline, turn, schedule, warpgroup);
    };
    params.is_k_major ? run(std::true_type{}) : run(std::bool_constant<Config::takes_turns>{});

    Coord rows = work.origin(schedule, tile, gated_tile, Config::outputs);
    rows.row += warp % (consumer_warps / Config::halves) * gated_store_rows;
    // The lower half passes through the upper's registers, so there is one copy of the code.
#pragma unroll 1
    for (int half = 1;; ++half, rows.row += wgmma_m) {
      finish_rows<Config>(acc[0], params, alpha, rows, ring);
      if (half == Config::halves) break;
#pragma unroll
      for (int i = 0; i < 2 * Config::values; ++i) acc[0][i] = acc[Config::halves - 1][i];
    }
    skip_a_tile();
  }
}

template <class Config>
__global__ void __launch_bounds__(threads, 1)
    gated_matmul(const __grid_constant__ GatedParams params) {
  const int warp = uniform_warp_index();
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < Config::stages; ++stage) {
      Stage<Config>{stage}.init(1, consumer_warps / Config::halves * params.schedule.cluster_m);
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
    decrease_registers_to<24>();
    if (warp == consumer_warps && elect_one()) produce<Config>(params, work);
  } else {
    increase_registers_to<240>();
    consume<Config>(params, work, warp);
  }
}

template <class Config>
cudaError_t launch_gated(const GatedParams& params, const Target& target, cudaStream_t stream) {
  const int size = params.schedule.cluster_m;
  const int clusters = std::min(params.schedule.tiles, target.multiprocessors / size);
  return launch_clusters(gated_matmul<Config>, clusters * size, threads, size, Config::bytes,
                         target, stream, params);
}

template <class Config>
Launcher<GatedParams> launcher_of() {
  return allow_shared_memory(gated_matmul<Config>, Config::bytes) ? launch_gated<Config> : nullptr;
}

}  // namespace

Launcher<GatedParams> gated_launcher(bool takes_turns) {
  return takes_turns ? launcher_of<GatedConfig<true>>() : launcher_of<GatedConfig<false>>();
}

}  // namespace gemmet::detail::cuda::kernels::hopper
