#pragma once

// Attention's backward pass on TMA and wgmma, after FlashAttention-3: a persistent kernel of one
// block an SM, with a producer warpgroup and two consumers. One launch takes the jobs of both
// sides, which so share the L2 cache and fill each other's last wave.

#include "backends/cuda/attention/backward/hopper/consumer.cuh"
#include "backends/cuda/attention/backward/hopper/producer.cuh"
#include "backends/cuda/common/launch.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

template <class Config>
__device__ __forceinline__ void consume(const TensorParams& params, int warp) {
  ConsumerState<Config> state{{warp / warpgroup_warps, true}, warp};
  Pipeline<typename Config::Jobs> jobs;
  while (true) {
    const auto slot = jobs.wait();
    const Job& job = Config::control().slots[slot.index];
    const int gradient = uniform(job.gradient);
    if (gradient == Job::none) return;
    if (!Config::is_fused && gradient == dq) {
      if constexpr (!Config::is_fused) Consumer<Config, dq>{params, job, state}.run();
    } else if constexpr (Config::size <= most_joint_size) {
      Consumer<Config, dk_and_dv>{params, job, state}.run();
    } else if (gradient == dk) {
      Consumer<Config, dk>{params, job, state}.run();
    } else {
      Consumer<Config, dv>{params, job, state}.run();
    }
    // Every lane has read the job, and arrives for itself, as racecheck requires.
    slot.empty().arrive();
  }
}

/// A lane a stage.
template <class Storage>
__device__ __forceinline__ void init_stages(int consumer_arrivals, int producer_arrivals = 1) {
  const int lane = static_cast<int>(threadIdx.x);
  if (lane < Storage::stages) Stage<Storage>{lane}.init(producer_arrivals, consumer_arrivals);
}

template <class Config>
__global__ void __launch_bounds__(Config::threads, 1)
    differentiate(const __grid_constant__ HopperParams params) {
  constexpr int dq_warps = Config::has_dq_warpgroup ? warpgroup_warps : 0;
  const int warp = uniform_warp_index();
  if (warp == 0) {
    init_stages<typename Config::Jobs>(consumer_threads + (32 * dq_warps) + 1 +
                                       (Config::is_fused ? adders : 0));
    init_stages<typename Config::Own>(consumer_warps + dq_warps);
    init_stages<typename Config::Held>(consumer_threads);
    init_stages<typename Config::Brief>(consumer_threads);
    if constexpr (Config::has_dq_warpgroup) {
      init_stages<typename Config::Ds>(dq_warps, consumer_threads);
    }
    if (threadIdx.x == 0) may_draw<Config>().init(1);
    if (Config::is_fused && threadIdx.x < adders) {
      DqHandover<Config>{threadIdx.x}.full().init(Config::dq_threads);
      DqHandover<Config>{threadIdx.x}.empty().init(1);
    }
  } else if (warp == 1 && elect_one()) {
#pragma unroll
    for (int i = 0; i < 4; ++i) prefetch_tensor_map(params.maps[i / 2][i % 2].map);
  }
  __syncthreads();
  if (warp < warpgroup_warps) {
    decrease_registers_to<24>();
    if (warp == 0) {
      pdl_trigger();
      if (elect_one()) run_scheduler<Config>(params);
      return;
    }
    pdl_wait_and_trigger();
    if (warp == 1) {
      if (elect_one()) StepLoader<Config>{params}.run();
    } else if constexpr (Config::is_fused) {
      if (elect_one()) run_adder<Config>(params, warp - 2);
    }
  } else if (Config::has_dq_warpgroup && warp >= warpgroup_warps + consumer_warps) {
    if constexpr (Config::has_dq_warpgroup) {
      decrease_registers_to<72>();
      pdl_wait_and_trigger();
      run_dq_warpgroup<Config>(params, warp % warpgroup_warps);
    }
  } else {
    increase_registers_to<Config::consumer_registers>();
    pdl_wait_and_trigger();
    consume<Config>(params, warp - warpgroup_warps);
  }
}

template <class Config>
Launcher<WithLoops<HopperParams>> launcher_of() {
  if (!allow_shared_memory(differentiate<Config>, Config::shared_bytes)) return nullptr;
  return [](const WithLoops<HopperParams>& params, const Target& target, cudaStream_t stream) {
    cudaError_t status = launch_prepare(params, target, stream);
    if (status != cudaSuccess) return status;
    status = launch_clusters(differentiate<Config>,
                             std::min(params.schedule.jobs, target.multiprocessors),
                             Config::threads, 1, Config::shared_bytes, target, stream, params);
    return status == cudaSuccess ? launch_finish(params, params.loops, target, stream) : status;
  };
}

template <class T, int Size>
Launcher<WithLoops<HopperParams>> launcher_of_size(const TensorParams& params, bool is_fused) {
  if constexpr (Size <= most_joint_size) {
    if (is_fused) {
      return params.packed_mask.bytes() > 0
                 ? launcher_of<HopperConfig<T, Size, Flavour::fused_with_mask>>()
                 : launcher_of<HopperConfig<T, Size, Flavour::fused>>();
    }
  }
  constexpr int whole_boxes = Size == narrow_fused_size ? 128 : Size;
  return params.has_options ? launcher_of<HopperConfig<T, whole_boxes, Flavour::with_options>>()
                            : launcher_of<HopperConfig<T, whole_boxes, Flavour::plain>>();
}

template <class T>
Launcher<WithLoops<HopperParams>> launcher_for(const TensorParams& params) {
  const bool is_fused = params.dq_source != DqSource::query_jobs;
  if (params.size == 64) return launcher_of_size<T, 64>(params, is_fused);
  if (std::max(params.head_size, params.value_size) <= narrow_fused_size) {
    return launcher_of_size<T, narrow_fused_size>(params, is_fused);
  }
  return params.size == 128 ? launcher_of_size<T, 128>(params, is_fused)
                            : launcher_of_size<T, 256>(params, is_fused);
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
