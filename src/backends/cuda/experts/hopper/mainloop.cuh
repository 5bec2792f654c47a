#pragma once

// A consumer warpgroup multiplies its side's lines, as operand A, by the tile's rows. wgmma's n is
// the rows that the tile has, so a ragged group wastes little, and k is summed in order for any n.

#include "backends/cuda/experts/hopper/config.cuh"
#include "backends/cuda/sm90/wgmma_any_n.cuh"

namespace gemmet::detail::cuda::kernels::experts::hopper {

using Accumulators = float[most_rows / 2];

template <int N, class A>
__device__ __forceinline__ void mainloop_of(Accumulators& acc, const Params& params,
                                            Pipeline<Shared>& pipeline, int side) {
  using B = SharedOperand<A::dtype, true>;
  constexpr bool is_thin = N <= thin_rows;
  const int k_blocks = k_blocks_of(params);
  const int lane = threadIdx.x % 32;
  Stage<Shared> stage;
#pragma unroll 1
  for (int block = 0; block < k_blocks; ++block) {
    const bool is_second = is_thin && block % 2 == 1;
    if (!is_second) {
      stage = pipeline.wait();
      // In the gathering warps this fence would also wait for their later copies.
      if (params.gathers) fence_async_proxy();
    }
    const SharedAddress first = stage.address() + (is_second ? thin_block_bytes : 0);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < wgmma_k_steps; ++step) {
      wgmma_ss_first<N, A, B>(acc, A::descriptor(first + (side * side_bytes), step),
                              B::descriptor(first + x_offset, step));
    }
    wgmma_commit();
    // The other warpgroup keeps the tensor cores busy, and the stage is refilled the sooner.
    wgmma_wait<0>();
    // With multicast both blocks' producers write to a stage, so lanes 0 and 1 tell one each.
    if ((!is_thin || is_second || block + 1 == k_blocks) && lane < params.cluster_blocks) {
      stage.empty().template arrive_remote<1>(lane);
    }
  }
}

/// wgmma encodes its n, so each has a loop of its own, which a binary search picks.
template <class A, int Least = 1, int Most = most_rows / row_unit>
__device__ __forceinline__ void mainloop_for(Accumulators& acc, const Params& params,
                                             Pipeline<Shared>& pipeline, int side, int rows) {
  constexpr int middle = (Least + Most) / 2;
  if constexpr (Least == Most) {
    mainloop_of<Least * row_unit, A>(acc, params, pipeline, side);
  } else if (rows <= middle * row_unit) {
    mainloop_for<A, Least, middle>(acc, params, pipeline, side, rows);
  } else {
    mainloop_for<A, middle + 1, Most>(acc, params, pipeline, side, rows);
  }
}

/// The accumulators start at 0.
__device__ __forceinline__ void mainloop(Accumulators& acc, const Params& params,
                                         Pipeline<Shared>& pipeline, int side, int rows) {
  fence_registers(acc);
  if (params.x.dtype == DType::f16) {
    params.is_k_major
        ? mainloop_for<SharedOperand<DType::f16, true>>(acc, params, pipeline, side, rows)
        : mainloop_for<SharedOperand<DType::f16, false>>(acc, params, pipeline, side, rows);
  } else {
    params.is_k_major
        ? mainloop_for<SharedOperand<DType::bf16, true>>(acc, params, pipeline, side, rows)
        : mainloop_for<SharedOperand<DType::bf16, false>>(acc, params, pipeline, side, rows);
  }
  fence_registers(acc);
}

}  // namespace gemmet::detail::cuda::kernels::experts::hopper
