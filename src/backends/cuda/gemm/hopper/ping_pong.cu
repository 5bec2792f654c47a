// The Hopper GEMM with ping-pong scheduling. Each of two consumer warpgroups has whole tiles of its
// own, and they take turns at the tensor cores, so one's epilogue runs under the other's main loop.
// That hides an activation, and a second store for the value before it.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/gemm/hopper/gelu.cuh"
#include "backends/cuda/gemm/hopper/mainloop.cuh"
#include "backends/cuda/gemm/hopper/producer.cuh"
#include "backends/cuda/gemm/hopper/stores.cuh"
#include "backends/cuda/sm90/cluster.cuh"
#include "backends/cuda/sm90/ping_pong.cuh"
#include "backends/cuda/sm90/store_ring.cuh"

namespace gemmet::detail::cuda::kernels::hopper {
namespace {

/// What the producer and the Consumer ask of a KernelConfig.
template <int BlockN>
struct PingPongConfig {
  static constexpr bool is_narrow = false;
  static constexpr int block_m = block_m_for(BlockN);
  static constexpr int block_n = BlockN;
  static constexpr int block_k = 64;
  static constexpr int planes = 1;
  static constexpr int consumer_warpgroups = 2;
  static constexpr int consumer_warps = consumer_warpgroups * warpgroup_warps;
  static constexpr int threads = (32 * consumer_warps) + warpgroup_threads;
  static constexpr int arrivals_per_warp = 1;

  /// As many boxes as leave room for five stages.
  using Ring = StoreRing<BlockN == 192 ? 1 : 4>;
  struct SharedStorage {
    unsigned char rings[consumer_warps][Ring::bytes];
    /// In the order of `bias_place`.
    alignas(16) float bias[consumer_warpgroups][BlockN];
    PipelineBarriers pipeline;
  };
  static constexpr int stage_bytes = (block_m + BlockN) * block_k_bytes;
  static constexpr int stages =
      (hopper_sm_shared_bytes - reserved_shared_bytes - static_cast<int>(sizeof(SharedStorage))) /
      stage_bytes;
  static constexpr int shared_bytes = (stages * stage_bytes) + sizeof(SharedStorage);

  __device__ __forceinline__ static unsigned char* buffers() { return dynamic_shared_memory(); }
  __device__ __forceinline__ static SharedStorage& shared() {
    return *reinterpret_cast<SharedStorage*>(buffers() + (stages * stage_bytes));
  }
  __device__ __forceinline__ static PipelineBarriers& barriers() { return shared().pipeline; }
};

/// A tile's upper and lower 64 rows.
template <class Config>
using Accumulators = float[2][Config::block_n / 2];
/// A thread's values of one box of the StoreRing.
constexpr int box_values = 32;

/// So that a quad reads its columns as vectors, with no bank conflict.
__device__ __forceinline__ int bias_place(int column) {
  return (column & ~15) + (column / 2 % 4 * 4) + (column / 8 % 2 * 2) + (column % 2);
}

/// Issues a tile's wgmmas, and returns its last stage, which they still read.
template <class A, class B, class Config>
__device__ __forceinline__ Stage<Config> multiply(Accumulators<Config>& acc,
                                                  Consumer<Config>& consumer, int k_blocks) {
  Stage<Config> previous;
#pragma unroll 1
  for (int k = 0; k < k_blocks; ++k) {
    const Stage<Config> stage = consumer.wait();
    wgmma_fence();
    wgmma_ss_tile<A, B>(acc[0], a_tile(stage, 0), b_tile(stage), k > 0);
    wgmma_ss_tile<A, B>(acc[1], a_tile(stage, 1), b_tile(stage), k > 0);
    wgmma_commit();
    wgmma_wait<1>();
    if (k > 0) consumer.release(previous);
    previous = stage;
  }
  return previous;
}

/// The epilogue of one box. `bias` is this thread's first in it.
template <class Ring>
__device__ __forceinline__ void finish_box(float (&values)[box_values], const Params& params,
                                           float alpha, const float* bias, Coord first,
                                           Ring& ring) {
#pragma unroll
  for (int i = 0; i < box_values; i += 8) {
    const float4 four = *reinterpret_cast<const float4*>(bias + (2 * i));
    const float columns[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      values[i + j] = fmaf(values[i + j], alpha, columns[(j / 4 * 2) + (j % 2)]);
    }
  }
  const auto store = [&](const CUtensorMap& map) {
    std::uint32_t pairs[box_values / 2];
    pack(values, params.out_dtype, pairs);
    ring.store(pairs, {&map, first.column, first.row, first.batch});
  };
  if (params.arrays[preactivation].data != nullptr) store(params.preactivation_map);
  if (params.activation == ActivationKind::gelu || params.activation == ActivationKind::gelu_tanh) {
    gelu_for_16_bits(params.activation, values);
  } else if (params.activation != ActivationKind::identity) {
    activate_all<true>(params.activation, static_cast<float>(params.activation_parameter), values,
                       box_values, values);
  }
  store(params.out_map);
}

/// Moves one box's accumulators to `values`. Registers cannot be indexed at run time, so a tree of
/// branches finds them, and the volatile keeps that from becoming selects.
template <class Config, int First, int Count>
__device__ __forceinline__ void take_box(float (&values)[box_values],
                                         const Accumulators<Config>& acc, int box) {
  if constexpr (Count > 1) {
    constexpr int lower = Count / 2;
    if (box < First + lower) return take_box<Config, First, lower>(values, acc, box);
    take_box<Config, First + lower, Count - lower>(values, acc, box);
  } else {
    constexpr int across = Config::block_n / 64;
    const float* const from = acc[First / across] + (First % across * box_values);
#pragma unroll
    for (int i = 0; i < box_values; ++i) {
      asm volatile("mov.f32 %0, %1;" : "=f"(values[i]) : "f"(from[i]));
    }
  }
}

/// All boxes pass through the first one's registers, and so run one copy of the code. Among other
/// kernels that code comes from DRAM, and unrolled it took 10 us to fetch.
template <class Config>
__device__ __forceinline__ void finish_tile(const Accumulators<Config>& acc, const Params& params,
                                            Coord origin, int warp, typename Config::Ring& ring) {
  constexpr int boxes = 2 * Config::block_n / 64;
  const float alpha = value_of<float>(params.alpha);
  const float* const bias = Config::shared().bias[warp / warpgroup_warps] + (threadIdx.x % 4 * 4);
  int row = origin.row + (warp % warpgroup_warps * 16);
  int column = 0;
  float values[box_values];
#pragma unroll
  for (int i = 0; i < box_values; ++i) values[i] = acc[0][i];
#pragma unroll 1
  for (int next = 1; row < params.m; ++next) {
    finish_box(values, params, alpha, bias + column, {origin.batch, row, origin.column + column},
               ring);
    if (next == boxes) return;
    take_box<Config, 1, boxes - 1>(values, acc, next);
    column += 64;
    if (column == Config::block_n) {
      column = 0;
      row += wgmma_m;
    }
  }
}

template <class Config>
__device__ __forceinline__ void consume(const Params& params, const TileScheduler& work, int warp) {
  constexpr int bias_per_thread = (Config::block_n + warpgroup_threads - 1) / warpgroup_threads;
  const TileSchedule& schedule = params.schedule;
  const int warpgroup = warp / warpgroup_warps;
  const int thread = threadIdx.x % warpgroup_threads;
  Consumer<Config> consumer{params, work, warpgroup};
  typename Config::Ring ring{shared_address(Config::shared().rings[warp])};
  const PingPong<2> turn{warpgroup, true};
  pdl_wait_and_trigger();
  if (warpgroup == 1) consumer.skip(work.k_blocks);
  for (int pair = work.first_tile; pair < schedule.tiles; pair += 2 * work.tile_stride) {
    const int tile = pair + (warpgroup * work.tile_stride);
    if (tile >= schedule.tiles) {
      turn.wait();
      turn.pass();
      break;
    }
    const Coord origin = work.origin(schedule, tile, Config::block_m, Config::block_n);
    // The main loop hides these loads' latency.
    std::uint32_t bias[bias_per_thread];
#pragma unroll
    for (int i = 0; i < bias_per_thread; ++i) {
      const Array& array = params.arrays[column_bias];
      const int column = min(origin.column + thread + (i * warpgroup_threads), params.n - 1);
      bias[i] = load_if(array.data != nullptr, static_cast<const std::uint16_t*>(array.data) +
                                                   offset_of(array, {origin.batch, 0, column}));
    }

    Accumulators<Config> acc = {};
    // After this barrier no warp reads the previous tile's bias.
    turn.wait();
    const auto run = [&](auto a, auto b) {
      const Stage<Config> last = multiply<decltype(a), decltype(b)>(acc, consumer, work.k_blocks);
      turn.pass();
      wgmma_wait<0>();
      fence_registers(acc[0]);
      fence_registers(acc[1]);
      consumer.release(last);
    };
    params.a.dtype == DType::f16 ? with_layouts<DType::f16>(params, run)
                                 : with_layouts<DType::bf16>(params, run);

#pragma unroll
    for (int i = 0; i < bias_per_thread; ++i) {
      if (const int column = thread + (i * warpgroup_threads); column < Config::block_n) {
        Config::shared().bias[warpgroup][bias_place(column)] = real_of(bias[i], params.out_dtype);
      }
    }
    NamedBarrier<warpgroup_threads>{3 + warpgroup}.sync();
    finish_tile<Config>(acc, params, origin, warp, ring);
    consumer.skip(work.k_blocks);
  }
}

template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    ping_pong(const __grid_constant__ Params params) {
  const int warp = uniform_warp_index();
  if (threadIdx.x < Config::stages) {
    Stage<Config>{static_cast<int>(threadIdx.x)}.init(1,
                                                      warpgroup_warps * params.schedule.cluster_m);
  }
  if (threadIdx.x == 32) {
    prefetch_tensor_map(params.out_map);
    if (params.arrays[preactivation].data != nullptr) prefetch_tensor_map(params.preactivation_map);
  }
  __syncthreads();
  if (params.schedule.cluster_m == 2) {
    // Both blocks' barriers must be initialised before either multicasts.
    cluster_arrive();
    cluster_wait();
  }
  const TileScheduler work{params.schedule};
  if (warp >= Config::consumer_warps) {
    decrease_registers_to<40>();
    if (warp == Config::consumer_warps && elect_one()) produce<Config>(params, work);
  } else {
    increase_registers_to<232>();
    consume<Config>(params, work, warp);
  }
}

template <class Config>
cudaError_t launch_ping_pong(const Params& params, const Target& target, cudaStream_t stream) {
  const int size = params.schedule.cluster_m;
  const int clusters = std::min(params.schedule.tiles, target.multiprocessors / size);
  return launch_clusters(ping_pong<Config>, clusters * size, Config::threads, size,
                         Config::shared_bytes, target, stream, params);
}

template <class Config>
Launcher<Params> launcher_of() {
  return allow_shared_memory(ping_pong<Config>, Config::shared_bytes) ? launch_ping_pong<Config>
                                                                      : nullptr;
}

}  // namespace

Launcher<Params> ping_pong_launcher(int block_n) {
  return block_n == 192 ? launcher_of<PingPongConfig<192>>() : launcher_of<PingPongConfig<128>>();
}

}  // namespace gemmet::detail::cuda::kernels::hopper
