// The Hopper GEMM with ping-pong scheduling. Each of two consumer warpgroups has whole tiles of its
// own, and they take turns at the tensor cores, so one's epilogue runs under the other's main loop.
// That hides an activation, and a residual or a second store for the value before the activation.
//
// In the cooperative form each has half of every tile. That hides nothing, but it halves the last
// epilogue, which is the better trade for a block with one tile.

#include <type_traits>

#include "backends/cuda/gemm/hopper/box_epilogue.cuh"
#include "backends/cuda/gemm/hopper/mainloop.cuh"
#include "backends/cuda/gemm/hopper/producer.cuh"
#include "backends/cuda/gemm/hopper/skewed_rows.cuh"
#include "backends/cuda/sm90/cluster.cuh"
#include "backends/cuda/sm90/ping_pong.cuh"

namespace gemmet::detail::cuda::kernels::hopper {
namespace {

/// What the producer and the Consumer ask of a KernelConfig.
template <int BlockN, int RingSlots, bool TakesTurns = true>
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
  static constexpr bool takes_turns = TakesTurns;
  /// Of a tile, the parts of 64 rows that one warpgroup has.
  static constexpr int halves = TakesTurns ? 2 : 1;
  using Accumulators = float[halves][BlockN / 2];

  /// With none, out is stored as SkewedRows.
  static constexpr int ring_slots = RingSlots;
  static constexpr bool is_skewed = RingSlots == 0;
  using Ring = std::conditional_t<is_skewed, SkewedRows<BlockN>, StoreRing<RingSlots>>;
  /// A residual is loaded several boxes ahead.
  static constexpr bool takes_residual = RingSlots > 1;
  struct SharedStorage {
    unsigned char rings[consumer_warps][Ring::bytes];
    /// In the order of `bias_place`.
    alignas(16) float bias[consumer_warpgroups][BlockN];
    std::uint64_t ring_barriers[consumer_warps][takes_residual ? RingSlots : 1];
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
  __device__ __forceinline__ static Ring ring_of(const Params& params, int warp) {
    if constexpr (is_skewed) {
      return Ring{params, shared().rings[warp]};
    } else {
      return Ring{shared_address(shared().rings[warp]),
                  shared_address(shared().ring_barriers[warp])};
    }
  }
};

/// Issues a tile's wgmmas, and returns its last stage, which they still read. `between(k)` runs
/// under each k block's.
template <class A, class B, class Config, class Between>
__device__ __forceinline__ Stage<Config> multiply(typename Config::Accumulators& acc,
                                                  Consumer<Config>& consumer, int k_blocks,
                                                  const Between& between) {
  Stage<Config> previous;
  int k = 0;
#pragma unroll 1
  do {
    const Stage<Config> stage = consumer.wait();
    wgmma_fence();
#pragma unroll
    for (int half = 0; half < Config::halves; ++half) {
      wgmma_ss_tile<A, B>(acc[half], a_tile(stage, Config::takes_turns ? half : consumer.warpgroup),
                          b_tile(stage), k > 0);
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (k > 0) consumer.release(previous);
    between(k);
    previous = stage;
  } while (++k < k_blocks);
  return previous;
}

/// A tile's bias, which a warpgroup shares through shared memory. The constructor only issues the
/// loads, so that the main loop hides their latency.
template <class Config>
class TileBias {
 public:
  __device__ __forceinline__ TileBias(const Params& params, Coord origin) {
    const Array& array = params.arrays[column_bias];
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      const Coord at{origin.batch, 0, min(origin.column + own_column(i), params.n - 1)};
      bits_[i] = load_if(array.data != nullptr,
                         static_cast<const std::uint16_t*>(array.data) + offset_of(array, at));
    }
  }

  /// No warp of the warpgroup still reads the previous tile's.
  __device__ __forceinline__ void share(DType dtype, int warpgroup) const {
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      if (own_column(i) < Config::block_n) {
        Config::shared().bias[warpgroup][bias_place(own_column(i))] = real_of(bits_[i], dtype);
      }
    }
    NamedBarrier<warpgroup_threads>{3 + warpgroup}.sync();
  }

 private:
  static constexpr int per_thread = (Config::block_n + warpgroup_threads - 1) / warpgroup_threads;

  __device__ __forceinline__ static int own_column(int i) {
    return (i * warpgroup_threads) + (threadIdx.x % warpgroup_threads);
  }

  std::uint32_t bits_[per_thread];
};

template <class Config>
__device__ __forceinline__ void consume(const Params& params, const TileScheduler& work, int warp) {
  const TileSchedule& schedule = params.schedule;
  const int warpgroup = warp / warpgroup_warps;
  Consumer<Config> consumer{params, work, warpgroup};
  typename Config::Ring ring = Config::ring_of(params, warp);
  const PingPong<2> turn{warpgroup, Config::takes_turns};
  // Two laps of the pipeline lead back to the same stage and phase.
  const int others = Config::takes_turns ? work.k_blocks % (2 * Config::stages) : 0;
  pdl_wait_and_trigger();
  const float alpha = value_of<float>(params.alpha);
  if (warpgroup == 1) consumer.skip(others);
  for (int first = work.first_tile; first < schedule.tiles;
       first += Config::halves * work.tile_stride) {
    const int tile = first + (Config::takes_turns ? warpgroup * work.tile_stride : 0);
    if (tile >= schedule.tiles) {
      turn.wait();
      turn.pass();
      break;
    }
    const Coord origin = work.origin(schedule, tile, Config::block_m, Config::block_n);
    const TileBias<Config> bias{params, origin};
    const BoxEpilogue<Config> epilogue{params, origin, warp, ring};
    // A long main loop fetches the residual a box a k block, lest all of it delay the inputs.
    const int paced = work.k_blocks >= 8 ? epilogue.residual_boxes() : 0;
#pragma unroll 1
    for (int box = paced; box < epilogue.residual_boxes(); ++box) epilogue.fetch_residual(box);

    typename Config::Accumulators acc = {};
    // After either barrier no warp reads the previous tile's bias.
    Config::takes_turns ? turn.wait() : consumer_barrier(warpgroup).sync();
    const auto run = [&](auto a, auto b) {
      const Stage<Config> last =
          multiply<decltype(a), decltype(b)>(acc, consumer, work.k_blocks, [&](int k) {
            if (k < paced) epilogue.fetch_residual(k);
          });
      turn.pass();
      bias.share(params.out_dtype, warpgroup);
      wgmma_wait<0>();
#pragma unroll
      for (auto& half : acc) fence_registers(half);
      consumer.release(last);
    };
    params.a.dtype == DType::f16 ? with_layouts<DType::f16>(params, run)
                                 : with_layouts<DType::bf16>(params, run);
    epilogue.finish(acc, alpha);
    consumer.skip(others);
  }
}

template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    ping_pong(const __grid_constant__ Params params) {
  const int warp = uniform_warp_index();
  if (threadIdx.x < Config::stages) {
    Stage<Config>{static_cast<int>(threadIdx.x)}.init(
        1, Config::consumer_warps / Config::halves * params.schedule.cluster_m);
  }
  if (!Config::is_skewed && threadIdx.x == 32) {
    prefetch_tensor_map(params.out_map);
    if (params.arrays[preactivation].data != nullptr) prefetch_tensor_map(params.preactivation_map);
    if (BoxEpilogue<Config>::has_residual(params)) prefetch_tensor_map(params.residual_map);
  }
  if (const int lane = threadIdx.x % 32; BoxEpilogue<Config>::has_residual(params) &&
                                         warp < Config::consumer_warps &&
                                         lane < Config::ring_slots) {
    Mbarrier::at(Config::shared().ring_barriers[warp][lane]).init(1);
  }
  __syncthreads();
  if (params.schedule.cluster_m == 2) {
    // Both blocks' barriers must be initialised before either multicasts.
    cluster_arrive();
    cluster_wait();
  }
  const TileScheduler work{params.schedule};
  if (warp >= Config::consumer_warps) {
    decrease_registers_to<24>();
    if (warp == Config::consumer_warps && elect_one()) produce<Config>(params, work);
  } else {
    increase_registers_to<240>();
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

Launcher<Params> ping_pong_launcher(const PingPongKernel& kernel) {
  if (kernel.is_skewed) return launcher_of<PingPongConfig<192, 0>>();
  if (kernel.is_cooperative) {
    if (kernel.block_n == 128) return launcher_of<PingPongConfig<128, 2, false>>();
    if (kernel.block_n == 192) return launcher_of<PingPongConfig<192, 4, false>>();
    return launcher_of<PingPongConfig<256, 2, false>>();
  }
  if (kernel.block_n == 128) return launcher_of<PingPongConfig<128, 4>>();
  // At this width a residual's longer ring costs the fifth stage.
  return kernel.has_residual ? launcher_of<PingPongConfig<192, 4>>()
                             : launcher_of<PingPongConfig<192, 1>>();
}

}  // namespace gemmet::detail::cuda::kernels::hopper
