#pragma once

// TMA loads through tensor maps of four dimensions. They are as TmaBox's, and their
// coordinates run from the contiguous dimension outward. A negative one is out of bounds.

#include "backends/cuda/sm90/tma.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

struct TmaBox4d {
  const CUtensorMap* map;
  int at[4];

  __device__ __forceinline__ void prefetch() const {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map),
                 "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])
                 : "memory");
  }

  __device__ __forceinline__ void load(SharedAddress to, Mbarrier barrier) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
        "l"(map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(barrier.address)
        : "memory");
  }
};

}  // namespace gemmet::detail::cuda::kernels::sm90
