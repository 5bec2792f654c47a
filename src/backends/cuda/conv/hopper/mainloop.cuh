#pragma once

// The loop over a block's k blocks. Every thread both loads and multiplies, and the loads run
// `lookahead` k blocks ahead.

#include "backends/cuda/conv/hopper/loads.cuh"
#include "backends/cuda/conv/hopper/multiply.cuh"
#include "backends/cuda/conv/hopper/tables.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

/// cp.async.wait_group takes an immediate, which a binary search picks.
template <int Least = 0, int Most = max_lookahead - 1>
__device__ __forceinline__ void wait_for_loads(int pending) {
  constexpr int middle = (Least + Most) / 2;
  if constexpr (Least == Most) {
    cp_async_wait<Least>();
  } else if (pending <= middle) {
    wait_for_loads<Least, middle>(pending);
  } else {
    wait_for_loads<middle + 1, Most>(pending);
  }
}

template <class Config, DType Type, bool IsKMajor, bool HasVectors, class P>
__device__ __forceinline__ void mainloop_of(typename Config::Accumulators& acc, const P& all,
                                            const Work& work) {
  const Params& params = common_part(all);
  const int warp = uniform_warp_index();
  const int lookahead = params.lookahead;
  int reading = 0;
  int writing = 0;
  int phase = 0;
#pragma unroll
  for (auto& tile : acc) fence_registers(tile);
  // The iterations before 0 fill the pipeline, so that there is one copy of the loads' code.
#pragma unroll 1
  for (int k_block = -lookahead; k_block < work.k_blocks; ++k_block) {
    const int ahead = k_block + lookahead;
    if (k_block >= 0) {
      wait_for_loads(lookahead - 1);
      if constexpr (Config::has_filter_map) {
        Mbarrier::at(Config::tables(work).full[reading]).wait(phase);
        __syncthreads();
        multiply_from_registers<Config, IsKMajor>(acc, Config::stage(work, reading), warp);
      } else if constexpr (Config::uses_wgmma) {
        // The fence would wait for the later cp.async groups too, so only ordinary stores get it.
        // CUTLASS's pipelines also hand what cp.async has landed to wgmma by a barrier alone.
        if (!HasVectors && (params.x_piece < 4 || params.w_piece < 4)) fence_async_proxy();
        __syncthreads();
        multiply_by_wgmma<Config, Type, IsKMajor>(acc, Config::stage(work, reading), warp);
      }
      __syncthreads();  // Every warp has finished the k block before, so its stage is free.
    }
    if (ahead < work.k_blocks) {
      unsigned char* const stage = Config::stage(work, writing);
      if constexpr (Config::has_filter_map) {
        if (warp == 0 && elect_one()) load_w_by_tma<Config>(all, work, ahead, writing);
      } else {
        gather_w<Config, HasVectors>(params, work, ahead, stage);
      }
      gather_x<Config, IsKMajor, HasVectors>(params, work, ahead, stage);
    }
    cp_async_commit();
    writing = writing == lookahead ? 0 : writing + 1;
    if (k_block >= 0) {
      if ((ahead + 1U) % k_table_blocks == 0)
        tabulate_k<Config>(params, work, ahead + 1, k_table_blocks);
      if constexpr (!Config::uses_wgmma) {
        multiply_tf32<Config, IsKMajor>(acc, Config::stage(work, reading), warp);
      }
      reading = reading == lookahead ? 0 : reading + 1;
      phase ^= reading == 0 ? 1 : 0;
    }
  }
  if constexpr (Config::uses_wgmma) wgmma_wait<0>();
#pragma unroll
  for (auto& tile : acc) fence_registers(tile);
  __syncthreads();
}

/// wgmma encodes its dtypes and layouts, so each combination has a loop of its own. So have
/// its vectors, whose loop has no branch on the pieces. The stages are free afterwards.
template <class Config, class P>
__device__ __forceinline__ void mainloop(typename Config::Accumulators& acc, const P& all,
                                         const Work& work) {
  const Params& params = common_part(all);
  const auto run = [&](auto type) {
    constexpr DType dtype = decltype(type)::value;
    if constexpr (Config::uses_wgmma) {
      if (params.x_piece == 16 && params.w_piece == 16) {
        if (params.x_is_k_major) return mainloop_of<Config, dtype, true, true>(acc, all, work);
        return mainloop_of<Config, dtype, false, true>(acc, all, work);
      }
    }
    if (params.x_is_k_major) return mainloop_of<Config, dtype, true, false>(acc, all, work);
    mainloop_of<Config, dtype, false, false>(acc, all, work);
  };
  if constexpr (Config::is_tf32) {
    run(std::integral_constant<DType, DType::f32>{});
  } else if (params.dtype == DType::f16) {
    run(std::integral_constant<DType, DType::f16>{});
  } else {
    run(std::integral_constant<DType, DType::bf16>{});
  }
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
