// A persistent, warp-specialised GEMM for Hopper, on the toolkit in sm90/. A block's warps are:
//
//   consumers     One warpgroup for each 64 rows of the tile. They run wgmma on the pipeline's
//                 stages (mainloop.cuh), and then the epilogue in registers (epilogue.cuh).
//   producer      One thread, which fills the pipeline by TMA (producer.cuh).
//   store warps   Wide tiles: one for each consumer warpgroup. They store its 16-bit results by TMA
//                 while it starts its next tile (epilogue_staging.cuh).
//   loader warps  Narrow tiles: four, for inputs that TMA cannot read (unaligned.cuh).
//
// A cluster is two wide tiles that multicast B, or one narrow tile's split-K blocks (split_k.cuh).

#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/gemm/hopper/epilogue.cuh"
#include "backends/cuda/gemm/hopper/epilogue_staging.cuh"
#include "backends/cuda/gemm/hopper/mainloop.cuh"
#include "backends/cuda/gemm/hopper/producer.cuh"
#include "backends/cuda/gemm/hopper/split_k.cuh"
#include "backends/cuda/gemm/hopper/stores.cuh"
#include "backends/cuda/gemm/hopper/unaligned.cuh"

namespace gemmet::detail::cuda::kernels::hopper {
namespace {

/// `origin` is the tile's first element, and `own` this thread's. `phase` is EpilogueStaging's.
template <class Config>
__device__ __forceinline__ void store(const float (&values)[Config::accumulators],
                                      const Params& params, const Consumer<Config>& consumer,
                                      Coord origin, Coord own, int phase) {
  if (params.out_dtype != DType::f16 && params.out_dtype != DType::bf16) {
    return store_32_bit(values, params, own);
  }
  std::uint32_t pairs[Config::accumulators / 2];
  pack(values, params.out_dtype, pairs);
  if constexpr (Config::is_narrow) {
    if (params.schedule.splits == 1)
      return store_coalesced(pairs, params, origin, consumer.kept.memory());
  }
  if (EpilogueStaging<Config>::is_used(params)) {
    return EpilogueStaging<Config>{params, origin, consumer.warpgroup, phase}.fill(pairs);
  }
  store_16_bit(pairs, params, own);
}

template <class Config>
__device__ __forceinline__ void consume(const Params& params, const TileScheduler& work,
                                        int warpgroup) {
  const TileSchedule& schedule = params.schedule;
  Consumer<Config> consumer{params, work, warpgroup};
  for (int tile = work.first_tile, phase = 0; tile < schedule.tiles;
       tile += work.tile_stride, phase ^= 1) {
    const Coord origin = work.origin(schedule, tile, Config::block_m, Config::block_n);
    const int thread = threadIdx.x;
    const Coord own{origin.batch, origin.row + (thread / 32 * 16) + (thread % 32 / 4),
                    origin.column + (thread % 4 * 2)};
    if (tile == work.first_tile) pdl_wait_and_trigger();

    // The epilogue's loads start here, so that the main loop hides their latency.
    const float alpha = value_of<float>(params.alpha);
    const float beta = value_of<float>(params.beta);
    const ScalesAndBiases<Config> vectors{params, origin, own.row};
    prefetch_tile<Config>(params, params.arrays[beta != 0 ? out : residual], origin);

    typename Config::Accumulator acc[Config::accumulators] = {};
    mainloop(acc, params, consumer, work.k_blocks);
    vectors.share_columns(params, warpgroup);
    if constexpr (Config::is_narrow) {
      if (schedule.splits > 1 &&
          !reduce_split_k<Config>(acc, schedule.splits, work.rank, params.n - origin.column)) {
        return;
      }
    }

    float values[Config::accumulators];
#pragma unroll
    for (int i = 0; i < Config::accumulators; ++i) {
      values[i] = static_cast<float>(acc[i]);
      if constexpr (Config::kind == MmaKind::int8) {
        if (params.out_dtype == DType::i32) values[i] = __int_as_float(acc[i]);
      }
    }
    vectors.apply(values, params, warpgroup, alpha);
    add_matrices_and_activate(values, params, own, beta);
    store(values, params, consumer, origin, own, phase);
    if constexpr (Config::is_narrow) {
      if (tile + work.tile_stride >= schedule.tiles) return;
      fence_async_proxy();
      // Without this the compiler no longer takes the next tile's addresses to be warp-uniform.
      __syncwarp();
      consumer.kept.empty().arrive();
    }
  }
}

template <class Config>
__global__ void __launch_bounds__(Config::threads, Config::blocks_per_sm)
    matmul(const __grid_constant__ Params params) {
  const TileSchedule& schedule = params.schedule;
  const int warp = uniform_warp_index();
  const int consumer_arrivals =
      Config::consumer_warps * Config::arrivals_per_warp * schedule.cluster_m;
  if (threadIdx.x < Config::stages) {
    Stage<Config>{static_cast<int>(threadIdx.x)}.init(
        params.has_unaligned_input() ? 1 + (loader_warps * Config::arrivals_per_warp) : 1,
        consumer_arrivals);
    if (threadIdx.x == 0) {
      Mbarrier::at(Config::shared().split_k_barrier).init(1);
      EpilogueStaging<Config>::init_barriers();
    }
  }
  __syncthreads();
  if (schedule.cluster_m == 2) {
    // Both blocks' barriers must be initialised before either multicasts.
    cluster_arrive();
    cluster_wait();
  }
  const TileScheduler work{schedule};

  if (const int role = warp - Config::consumer_warps; role >= 0) {
    if constexpr (!Config::is_narrow) decrease_registers_to<40>();
    if (role == 0) {
      if (elect_one()) produce<Config>(params, work);
    } else if constexpr (Config::is_narrow) {
      load_unaligned_inputs<Config>(params, work, role - 1);
    } else if (role <= Config::consumer_warpgroups && EpilogueStaging<Config>::is_used(params)) {
      store_staged_tiles<Config>(params, work, role - 1);
    }
  } else {
    if constexpr (!Config::is_narrow) increase_registers_to<232>();
    consume<Config>(params, work, warp / warpgroup_warps);
  }
}

template <class Config>
cudaError_t launch_matmul(const Params& params, const Target& target, cudaStream_t stream) {
  const TileSchedule& schedule = params.schedule;
  const int resident = target.multiprocessors * Config::blocks_per_sm / schedule.cluster_m;
  const int clusters = schedule.splits > 1 ? schedule.tiles : std::min(schedule.tiles, resident);
  const int size = schedule.cluster_size();
  const bool has_no_loaders = Config::is_narrow && !params.has_unaligned_input();
  return launch_clusters(matmul<Config>, clusters * size,
                         Config::threads - (has_no_loaders ? 32 * loader_warps : 0), size,
                         Config::shared_bytes, target, stream, params);
}

template <MmaKind Kind, int... BlockN>
Launcher<Params> launcher_among(int block_n) {
  Launcher<Params> found = nullptr;
  const auto consider = [&](auto config) {
    using Config = decltype(config);
    if (block_n != Config::block_n) return;
    if (allow_shared_memory(matmul<Config>, Config::shared_bytes)) found = launch_matmul<Config>;
  };
  (consider(KernelConfig<Kind, BlockN>{}), ...);
  return found;
}

}  // namespace

Launcher<Params> matmul_launcher(MmaKind kind, int block_n) {
  switch (kind) {
    case MmaKind::half: return launcher_among<MmaKind::half, 64, 128, 192, 256>(block_n);
    case MmaKind::bf16x3: return launcher_among<MmaKind::bf16x3, 128>(block_n);
    case MmaKind::fp8: return launcher_among<MmaKind::fp8, 64, 128>(block_n);
    case MmaKind::int8: return launcher_among<MmaKind::int8, 64, 256>(block_n);
  }
  return nullptr;
}

}  // namespace gemmet::detail::cuda::kernels::hopper
